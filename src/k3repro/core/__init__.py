"""The shared vocabulary: specs, records, metrics and errors. It imports no other layer."""
