"""Private servers, sessions, and the heap oracle that doric's answers are compared with."""
