"""The run folder, and the wiring from files to report and referral list."""
