"""Small parts that every layer uses: parsers, findings, pacing. Nothing here knows about topology."""
