"""Every option that a user can give, each declared once."""
