"""Recall of captions from clips, and of clips from captions."""

import numpy as np

RANKS = (1, 5, 10)
_CHUNK = 512


def _recalls(
    queries: np.ndarray, query_ids: np.ndarray, candidates: np.ndarray, candidate_ids: np.ndarray
) -> dict[str, float]:
    ahead = []
    for start in range(0, len(queries), _CHUNK):
        scores = queries[start : start + _CHUNK] @ candidates.T
        right = query_ids[start : start + _CHUNK, None] == candidate_ids
        best = np.where(right, scores, -np.inf).max(axis=1, keepdims=True)
        # Ties count against the model, or a constant embedding would score 100%.
        ahead.append(((scores >= best) & ~right).sum(axis=1))
    return {f"recall_at_{k}": float(np.mean(np.concatenate(ahead) < k)) for k in RANKS}


def retrieval_recalls(video: np.ndarray, text: np.ndarray, tokens: np.ndarray) -> dict[str, dict]:
    """Row i of each array is clip i. A repeated caption is one query and one candidate."""
    _, first, ids = np.unique(tokens, axis=0, return_index=True, return_inverse=True)
    clips, captions = (video, ids), (text[first], ids[first])
    return {
        "video_to_text": _recalls(*clips, *captions) | {"candidates": len(first)},
        "text_to_video": _recalls(*captions, *clips) | {"candidates": len(video)},
    }


def retrieval_baselines(caption_ids: np.ndarray) -> dict[str, dict]:
    """Recall without looking: always the commonest captions, and on average random clips."""
    counts, total = np.sort(np.bincount(caption_ids))[::-1], len(caption_ids)

    def drawn_at_least_once(k: int) -> float:
        left = total - np.arange(min(k, total))
        return float(1 - np.prod(np.maximum(left - counts[:, None], 0) / left, axis=1).mean())

    return {
        "video_to_text": {f"recall_at_{k}": float(counts[:k].sum() / total) for k in RANKS},
        "text_to_video": {f"recall_at_{k}": drawn_at_least_once(k) for k in RANKS},
    }
