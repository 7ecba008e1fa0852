"""What VidLPRO and PitVQA++ both use."""
