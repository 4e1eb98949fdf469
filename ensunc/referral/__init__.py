"""Referral lists: which cases should get another reading."""
