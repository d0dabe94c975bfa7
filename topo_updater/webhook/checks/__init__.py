"""The answers to the API server's reviews. A thin handler does the calls, and a pure function decides."""
