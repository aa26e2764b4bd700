"""The sentences, photographs and synthesised speech that the models of converted.py run on.

In each collection the first batch is the test input, and the others calibrate the static quantisers.
"""

import io
import subprocess
import wave

import numpy as np

SENTENCE_BATCHES = (
    (
        "The film is far too long, and not one of its jokes is funny.",
        "She opened the window and listened to the rain on the roof.",
        "Water boils at a lower temperature on top of a high mountain.",
        "We had a wonderful dinner, and the staff could not have been kinder to us.",
    ),
    (
        "The night train to the coast leaves at ten, and the dining car stays open until one.",
        "Please water the tomatoes twice a week, and do not let the cat into the greenhouse.",
        "In 1911 a blacksmith from the next village repaired the church clock.",
        "I have rarely read a more moving book, and I was sorry when it ended.",
    ),
    (
        "Prices rose by three percent last year, while wages hardly changed at all.",
        "The battery died after two days, and nobody answered my complaints.",
        "Who scored the winning goal in the final minute of the match on Sunday?",
        "A compiler may reorder the additions, so two correct programs can print different digits.",
    ),
)
# Functions of skimage.data whose photographs are included in the package.
PHOTOGRAPH_BATCHES = (
    ("chelsea", "coffee", "rocket"),
    ("astronaut", "camera", "immunohistochemistry"),
    ("hubble_deep_field", "coins", "brick"),
)
IMAGE_SIZE = 126  # a multiple of DINOv2's patch size, with a third of the usual 224x224 pixels
IMAGENET_MEAN, IMAGENET_STANDARD_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

# Each batch has two queries. Each query is scored against every passage of its batch.
RANKING_BATCHES = (
    (
        ("who repaired the clock", "when does the train leave"),
        ("A blacksmith repaired the clock.", "The train leaves at ten.", "The clock struck ten."),
    ),
    (
        ("how fast did prices rise", "is the film funny"),
        ("Prices rose by three percent.", "None of its jokes is funny.", "Tickets cost more now."),
    ),
    (
        ("when does water boil", "who scored the goal"),
        ("Water boils at 100 degrees.", "The captain scored twice.", "It rained on Sunday."),
    ),
)
SPOKEN_SENTENCES = ("She opened the window.", "The train leaves at ten.", "Please water the plants.")
SAMPLE_RATE = 16000
CLIP_SAMPLE_COUNT = 24000


def load_photograph(name: str) -> np.ndarray:
    """Returns the normalised central square of a photograph, with the channel axis first."""
    import skimage

    image = getattr(skimage.data, name)()
    if image.ndim == 2:
        image = skimage.color.gray2rgb(image)
    side_length = min(image.shape[:2])
    top, left = ((length - side_length) // 2 for length in image.shape[:2])
    pixels = skimage.transform.resize(image[top : top + side_length, left : left + side_length], [IMAGE_SIZE] * 2)
    normalised_pixels = (pixels - IMAGENET_MEAN) / IMAGENET_STANDARD_DEVIATION
    return np.ascontiguousarray(normalised_pixels.transpose(2, 0, 1), np.float32)


def _run_espeak(*arguments: str) -> bytes:
    return subprocess.run(["espeak-ng", "-v", "en-us", *arguments], capture_output=True, check=True).stdout


def synthesise_speech(sentence: str) -> np.ndarray:
    """Returns `CLIP_SAMPLE_COUNT` samples of espeak-ng's speech at `SAMPLE_RATE`, padded with silence."""
    import scipy.signal

    with wave.open(io.BytesIO(_run_espeak("--stdout", sentence))) as reader:
        samples = np.frombuffer(reader.readframes(reader.getnframes()), np.int16) / 2**15
        samples = scipy.signal.resample_poly(samples, SAMPLE_RATE, reader.getframerate())[:CLIP_SAMPLE_COUNT]
    return np.pad(samples, (0, CLIP_SAMPLE_COUNT - len(samples))).astype(np.float32)


def transcribe_to_phonemes(sentence: str) -> str:
    return _run_espeak("-q", "--ipa", sentence).decode().strip()
