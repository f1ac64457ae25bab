"""Customizations written in Lua 5.1, and the sandbox that runs them."""
