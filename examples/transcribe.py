"""Writes down up to 30 seconds of English speech, with Whisper. A stream carries the decoder's cache.

pip install ".[examples]"
python examples/transcribe.py speech.wav
"""

import argparse
import json
import wave
from pathlib import Path

import numpy as np
import tokenizers
from huggingface_hub import hf_hub_download

import tenfold

REPOSITORY = "Xenova/whisper-tiny"
RATE, SECONDS, FRAME, HOP, BANDS = 16000, 30, 400, 160, 80
PROMPT = "<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"


def read_sound(path: str) -> np.ndarray:
    with wave.open(path) as file:
        if file.getsampwidth() != 2:
            raise SystemExit("error: the samples must have 16 bits")
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768
        samples = samples.reshape(-1, file.getnchannels()).mean(1)
        count = len(samples) * RATE // file.getframerate()
    resampled = np.fft.irfft(np.fft.rfft(samples), count) * count / len(samples)
    return np.pad(resampled, (0, RATE * SECONDS))[: RATE * SECONDS]


def mel_filters() -> np.ndarray:
    """Triangles of equal area, on a scale that is linear up to 1,000 Hz and logarithmic above."""
    octave = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2000) / octave, BANDS + 2)
    corners = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp((mels - 15) * octave))
    hertz = np.fft.rfftfreq(FRAME, 1 / RATE)
    triples = (corners[band : band + 3] for band in range(BANDS))
    return np.array([np.interp(hertz, at, [0, 2 / (at[2] - at[0]), 0]) for at in triples])


def features(sound: np.ndarray) -> np.ndarray:
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(sound, FRAME // 2, "reflect"), FRAME)
    power = np.abs(np.fft.rfft(frames[:-1:HOP] * np.hanning(FRAME + 1)[:-1])) ** 2
    levels = np.log10(np.maximum(mel_filters() @ power.T, 1e-10))
    return np.float32((np.maximum(levels, levels.max() - 8) + 4) / 4)[None]


def main() -> None:
    parser = argparse.ArgumentParser(description="Speech to text with Whisper.")
    parser.add_argument("sound", help="a WAV file")
    sound = read_sound(parser.parse_args().sound)
    config = json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_bytes())
    tokenizer = tokenizers.Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer

    def caches(kind: str) -> dict[str, str]:
        layers = range(config["decoder_layers"])
        names = [f"{layer}.{kind}.{part}" for layer in layers for part in ("key", "value")]
        return {f"past_key_values.{name}": f"present.{name}" for name in names}

    own, heard = caches("decoder"), caches("encoder")
    encoder = hf_hub_download(REPOSITORY, "onnx/encoder_model.onnx")
    encoder = tenfold.compile(encoder, outputs=["last_hidden_state"])
    decoder = hf_hub_download(REPOSITORY, "onnx/decoder_model_merged.onnx")
    stream = tenfold.compile(decoder, outputs=["logits", *heard.values()], state=own).stream()

    # The first call also projects what was heard into keys and values, which the others are given.
    heads = config["decoder_attention_heads"]
    nothing = np.zeros((1, heads, 0, config["d_model"] // heads), np.float32)
    (states,) = encoder.run(None, {"input_features": features(sound)})
    feeds = {"encoder_hidden_states": states, "use_cache_branch": [False]} | dict.fromkeys(
        heard, nothing
    )
    first = {"input_ids": [list(map(tokenizer.token_to_id, PROMPT))]} | dict.fromkeys(own, nothing)
    logits, *projected = stream.run(None, feeds | first)
    feeds |= {"use_cache_branch": [True]} | dict(zip(heard, projected, strict=True))

    tokens, most = [], config["max_target_positions"] - len(PROMPT)
    while (token := int(logits[0, -1].argmax())) != config["eos_token_id"] and len(tokens) < most:
        tokens.append(token)
        (logits,) = stream.run(["logits"], feeds | {"input_ids": [[token]]})
    print(tokenizer.decode(tokens).strip())


if __name__ == "__main__":
    main()
