"""VidLPRO: video-language pretraining for surgery."""
