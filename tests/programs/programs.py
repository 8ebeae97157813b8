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


MINILM = "Xenova/all-MiniLM-L6-v2"


def optimum_encoder():
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    inputs = AutoTokenizer.from_pretrained(MINILM)(
        [TEXT, "Short."], padding=True, return_tensors="pt"
    )
    model = ORTModelForFeatureExtraction.from_pretrained(
        MINILM, subfolder="onnx", file_name="model.onnx"
    )
    plain, model.use_io_binding = model(**inputs).last_hidden_state, True
    return [plain, model(**inputs).last_hidden_state]


def generated(kind, config, **options):
    """By a small model with random weights, which optimum exports."""
    import torch
    import transformers
    from optimum import onnxruntime

    torch.manual_seed(0)
    folder, ids = Path(sys.argv[3]).with_name("model"), torch.tensor([[5, 9, 30, 7], [8, 8, 41, 3]])
    getattr(transformers, f"Auto{kind}").from_config(config).save_pretrained(folder)
    model = getattr(onnxruntime, f"ORT{kind}").from_pretrained(folder, export=True)
    options |= {"max_new_tokens": 8, "return_dict_in_generate": True, "output_logits": True}
    found = []
    for model.use_io_binding in False, True:
        result = model.generate(ids, attention_mask=torch.ones_like(ids), **options)
        found += result.sequences, torch.stack(result.logits)
    return found


def optimum_t5():
    from transformers import T5Config

    config = T5Config(100, 32, 8, 64, 2, num_heads=4, decoder_start_token_id=0)
    return generated("ModelForSeq2SeqLM", config, num_beams=3)


def optimum_decoder():
    from transformers import LlamaConfig

    return generated("ModelForCausalLM", LlamaConfig(100, 32, 64, 2, 4, 2, initializer_range=0.3))


def sentence_transformers():
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(
        MINILM, backend="onnx", model_kwargs={"file_name": "onnx/model.onnx"}
    )
    return [model.encode([TEXT, "Short."])]


def onnx_asr():
    import onnx_asr
    from huggingface_hub import snapshot_download

    files = ["*.json", "onnx/encoder_model.onnx", "onnx/decoder_model_merged.onnx"]
    model = onnx_asr.load_model(
        "whisper", snapshot_download("Xenova/whisper-tiny", allow_patterns=files)
    )
    return [model.recognize(sys.argv[4], language="en").split()]


def kokoro_onnx():
    """Only the timing: one rounding shifts the phases of its sound. tests/zoo compares it in pieces."""
    from huggingface_hub import hf_hub_download
    from kokoro_onnx import Kokoro

    voices = Path(sys.argv[3]).with_name("voices.npz")
    np.savez(voices, made_up=np.random.default_rng(0).normal(0, 0.1, (510, 1, 256)).astype("f"))
    model = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    sound, rate = Kokoro(model, str(voices)).create("Is anybody there?", "made_up", trim=False)
    assert np.isfinite(sound).all() and sound.std() > 0.01
    return [[len(sound), rate]]


if __name__ == "__main__":
    if sys.argv[1] == "tenfold":
        import tenfold.onnxruntime

        tenfold.onnxruntime.install()
    np.savez(sys.argv[3], *globals()[sys.argv[2]]())
    assert ("onnxruntime_pybind" in Path("/proc/self/maps").read_text()) == (
        sys.argv[1] != "tenfold"
    )
