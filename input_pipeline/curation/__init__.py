"""GenSurg+: from narrated operations to captioned clips."""
