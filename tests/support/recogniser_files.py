"""Transcripts laid out as WhisperX and whisper.cpp lay them out.

Both take sentences: lists of (start in ms, end in ms, text), whose text begins with a space where
a word begins.
"""

import json


def clock(ms, mark=","):
    return f"{ms // 3_600_000:02}:{ms // 60_000 % 60:02}:{ms // 1000 % 60:02}{mark}{ms % 1000:03}"


def srt(cues):
    numbered = enumerate(cues, 1)
    return "".join(f"{n}\n{clock(a)} --> {clock(b)}\n{text}\n\n" for n, (a, b, text) in numbered)


def vtt(cues):
    timed = (f"{clock(a, '.')} --> {clock(b, '.')}\n{text}\n\n" for a, b, text in cues)
    return "WEBVTT\n\n" + "".join(timed)


def _whole(sentence):
    return sentence[0][0], sentence[-1][1], "".join(text for _, _, text in sentence)


def whisperx_files(sentences, speakers=False, highlight=False):
    """Numerals get no times, as its aligner knows only letters."""
    segments, cues, labels = [], [], ""
    for number, sentence in enumerate(sentences):
        start, end, text = _whole(sentence)
        who = f"SPEAKER_0{number % 2}"
        label = f"[{who}]: " * speakers
        spelt = [word.strip() for _, _, word in sentence]
        timed = [
            {"word": word} | ({} if word.isdigit() else {"start": a / 1000, "end": b / 1000})
            for (a, b, _), word in zip(sentence, spelt, strict=True)
        ]
        segment = {"start": start / 1000, "end": end / 1000, "text": text, "words": timed}
        segments.append(segment | ({"speaker": who} if speakers else {}))
        labels += f"{start / 1000}\t{end / 1000}\t{f'[[{who}]]' * speakers}{text.strip()}\n"
        if not highlight:
            cues.append((start, end, label + text.strip()))
            continue
        shown_until = start
        for place, (a, b, _) in enumerate(sentence):
            if not spelt[place].isdigit():
                cues += [(shown_until, a, label + text.strip())] * (shown_until != a)
                marked = [f"<u>{w}</u>" if n == place else w for n, w in enumerate(spelt)]
                cues.append((a, b, label + " ".join(marked)))
                shown_until = b
    every_word = [word for segment in segments for word in segment["words"]]
    stored = {"segments": segments, "word_segments": every_word, "language": "en"}
    files = {".srt": srt(cues), ".vtt": vtt(cues), ".aud": labels}
    files[".json"] = json.dumps(stored, ensure_ascii=False)
    return {suffix: text.encode() for suffix, text in files.items()}


def whisper_cpp_files(sentences, speakers=False, token_each=False, full=False):
    """A token may be part of a letter: write its bytes as surrogates."""
    pieces = [t for s in sentences for t in s] if token_each else list(map(_whole, sentences))
    label = "(speaker ?)" * speakers

    def entry(start, end, text):
        fields = {"offsets": {"from": start, "to": end}, "text": text}
        if full:
            halves = (text.encode(errors="surrogateescape")[i:][:3] for i in (0, 3))
            fields["tokens"] = [{"text": h.decode(errors="surrogateescape")} for h in halves]
        return fields | ({"speaker": "?"} if speakers else {})

    stored = {"systeminfo": "AVX = 1 | ", "transcription": [entry(*piece) for piece in pieces]}
    rows = [(a, b, text.replace('"', '""')) for a, b, text in pieces]
    files = {
        ".srt": srt((a, b, label + text) for a, b, text in pieces),
        ".vtt": vtt((a, b, "<v Speaker?>" * speakers + text) for a, b, text in pieces),
        ".json": json.dumps(stored, indent="\t", ensure_ascii=False),
        ".csv": f"start,end,{'speaker,' * speakers}text\n"
        + "".join(f'{a},{b},{"?," * speakers}"{text}"\n' for a, b, text in rows),
        ".lrc": "[by:whisper.cpp]\n"
        + "".join(f"[{clock(a, '.')[3:-1]}]{label}{text}\n" for a, _, text in pieces),
    }
    return {suffix: text.encode(errors="surrogateescape") for suffix, text in files.items()}
