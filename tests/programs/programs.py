"""Uses a package that stands on onnxruntime, and saves what it gives.

python programs.py tenfold|onnxruntime PACKAGE RESULT.npz SPEECH.wav
"""

import sys
from pathlib import Path

import numpy as np

TEXT = "I would like a cup of coffee, please."


def rapidocr():
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr import RapidOCR

    picture = Image.new("RGB", (640, 160), "white")
    ImageDraw.Draw(picture).text(
        (20, 20), f"{TEXT}\nTotal: 4.20", "black", ImageFont.load_default(32)
    )
    result = RapidOCR()(np.asarray(picture))
    return [result.txts, result.boxes, result.scores]


def magika():
    from magika import Magika

    identifier = Magika()
    files = Path(__file__), Path(sys.argv[4]), Path(__file__).parents[2] / "README.md"
    results = [identifier.identify_bytes(file.read_bytes()) for file in files]
    return [[str(each.output.label) for each in results], [each.score for each in results]]


def faster_whisper():
    from faster_whisper import decode_audio, vad

    sound = np.pad(decode_audio(sys.argv[4]), 16000)
    spans = [[span["start"], span["end"]] for span in vad.get_speech_timestamps(sound)]
    return [spans, vad.get_vad_model()(sound[: len(sound) // 512 * 512])]


def fastembed():
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    source = ModelSource(hf=(name := "Xenova/all-MiniLM-L6-v2"))
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, source, 384)
    return [list(TextEmbedding(name).embed([TEXT, "Short."]))]


def piper():
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    voice = PiperVoice.load(
        *(hf_hub_download("rhasspy/piper-voices", name + end) for end in ("", ".json"))
    )
    (chunk,) = voice.synthesize(TEXT, SynthesisConfig(noise_scale=0, noise_w_scale=0))
    return [chunk.audio_float_array]


if __name__ == "__main__":
    if sys.argv[1] == "tenfold":
        import tenfold.onnxruntime

        tenfold.onnxruntime.install()
    np.savez(sys.argv[3], *globals()[sys.argv[2]]())
    assert ("onnxruntime_pybind" in Path("/proc/self/maps").read_text()) == (
        sys.argv[1] != "tenfold"
    )
