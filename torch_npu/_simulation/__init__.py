"""Building the RTL and its firmware on first use, and running programs on them. See docs/internals/rtl.md."""
