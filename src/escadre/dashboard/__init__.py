"""A read-only web view of the fleet, on loopback, with the credentials of the user who starts it."""
