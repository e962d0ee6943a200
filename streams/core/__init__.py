"""The stream's rules. No I/O and no clock: state and events in, changes and messages out."""
