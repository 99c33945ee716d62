"""The denoisers, the deblurrer, and whether they or the screen help the default pipeline.

    python benchmarks/restoring.py DATA denoise|speckle|deblur|default [MODEL]

DATA is the directory described in docs/training.md. Degradations are simulated on real photos.
`default` decides a setting, so it reads the development split; the others read `test`.
"""

import json
import sys
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from samples import crop_sample, select_evenly
from skimage.metrics import peak_signal_noise_ratio as psnr
from skimage.metrics import structural_similarity
from skimage.util import img_as_ubyte, random_noise

from fissura import Inspector, Stages
from fissura.datasets import GroundTruth, read_dataset
from fissura.evaluation.evaluate import accumulate_inspection
from fissura.evaluation.metrics import MetricAccumulator
from fissura.stages.restore.deblur import DeblurStage, append_wiener_guide, has_motion_blur
from fissura.stages.restore.denoise import DENOISERS, DenoiseStage
from fissura.stages.restore.motion_blur import estimate_motion_blur
from fissura.synthetic.conditions import (
    add_noise,
    compose_conditions,
    compress_jpeg,
    sample_motion_kernel,
)
from fissura.training.recipe import read_recipe

SETS = ["bridges", "facades", "uav75", "masonry", "deepcrack", "cfd"]
ssim = partial(structural_similarity, channel_axis=-1)


def load_test_crops(data, count, side_px):
    datasets = (read_dataset(data / "masks" / name / "test") for name in SETS)
    return [
        crop_sample(sample, side_px)
        for samples in datasets
        for sample in select_evenly(samples, count)
    ]


def add_speckle_noise(rng, rgb, variance):
    """Multiply each value of `rgb` by 1 + n, where n is Gaussian with this `variance`."""
    return img_as_ubyte(random_noise(rgb, "speckle", rng=rng, var=variance))


GAUSSIAN_NOISES = {f"sigma {sigma}": partial(add_noise, sigma=sigma) for sigma in (10, 25)}
#: About as strong as the noise of the UAV paper's table 3, which leaves 16.7 dB.
SPECKLE_NOISES = {"speckle 0.06": partial(add_speckle_noise, variance=0.06)}


def score_denoisers(noises, data, _model):
    clean = [rgb for rgb, _ in load_test_crops(data, 3, 320)]
    for noise_name, degrade in noises.items():
        degraded = [degrade(np.random.default_rng(n), rgb) for n, rgb in enumerate(clean)]
        for name, method in {
            "none": lambda rgb: rgb,
            **{n: DenoiseStage(n) for n in DENOISERS},
        }.items():
            method(degraded[0][:64, :64])
            start = time.process_time()
            results = [method(rgb) for rgb in degraded]
            seconds = (time.process_time() - start) / sum(rgb.size / 3e6 for rgb in clean)
            decibels, similarity = (
                np.mean(list(map(score, clean, results))) for score in (psnr, ssim)
            )
            print(
                f"{noise_name}, {name}: {decibels:.2f} dB, SSIM {similarity:.3f}, "
                f"{seconds:.3f} CPU s/MP"
            )


def sample_linear_kernel(rng):
    """A row of 5 to 15 pixels, turned by OpenCV. Training draws its kernels in another way."""
    length = int(rng.integers(5, 16))
    row = np.zeros((length | 1, length), np.float32)
    row[length // 2] = 1
    rotation = cv2.getRotationMatrix2D(((length - 1) / 2, length // 2), rng.uniform(0, 180), 1)
    rotation[:, 2] += 8 - (length - 1) / 2, 8 - length // 2
    kernel = cv2.warpAffine(row, rotation, (17, 17))
    return kernel / kernel.sum()


def sample_curved_kernel(rng):
    return sample_motion_kernel(
        rng, rng.uniform(5, 15), rng.uniform(-60, 60), rng.uniform(-0.4, 0.4)
    )


def score_deblurrer(data, model):
    photos, restore = load_test_crops(data, 12, 512), DeblurStage(model)
    print(
        f"Of {len(photos)} photos as they are, changed: "
        f"{sum(has_motion_blur(p[0]) for p in photos)}"
    )
    cases = {
        "straight": (sample_linear_kernel, 0, None),
        "straight, noise 1.5": (sample_linear_kernel, 1.5, None),
        "straight, noise 1.5, JPEG 85": (sample_linear_kernel, 1.5, 85),
        "bent, noise 1.5": (sample_curved_kernel, 1.5, None),
    }
    inspector = Inspector(Stages(restore=[]))
    for name, (kernel, sigma, quality) in cases.items():
        decibels, accumulators = defaultdict(list), defaultdict(MetricAccumulator)
        for index, (sharp, mask) in enumerate(photos):
            rng = np.random.default_rng([7, index])
            blurred = add_noise(rng, cv2.filter2D(sharp, -1, kernel(rng)), sigma)
            blurred = compress_jpeg(blurred, quality) if quality else blurred
            restored = restore(blurred)
            guide = (
                blurred
                if restored is blurred
                else append_wiener_guide(blurred, estimate_motion_blur(blurred))
            )
            for kind, rgb in {
                "blurred": blurred,
                "wiener": guide[..., -3:],
                "mprnet": restored,
            }.items():
                decibels[kind].append(psnr(sharp, rgb))
                accumulate_inspection(
                    accumulators[kind], inspector(np.ascontiguousarray(rgb)), GroundTruth(mask)
                )
        for kind, values in decibels.items():
            f1 = accumulators[kind].compute_scores()["line_f1"]
            print(f"{name}, {kind}: {np.mean(values):.2f} dB, line F1 {f1:.3f}", flush=True)


def score_default_pipeline(data, model):
    sources = {source.folder: source for source in reversed(read_recipe("default").sources)}
    held_out = {name: source.split_samples(data)[1] for name, source in sources.items()}
    cracked = [
        sample for name in SETS[:4] for sample in select_evenly(held_out[f"masks/{name}/train"], 24)
    ]
    clean = [sample for name in ("walls", "streets") for sample in held_out[f"clean/{name}/train"]]
    choices = {
        "unrestored": Stages(restore=[]),
        "default": Stages(),
        "wavelet": Stages(restore=["wavelet"]),
        "screen": Stages(restore=[], screen=True, model=model),
    }
    inspectors = {name: Inspector(stages) for name, stages in choices.items()}
    photos = [crop_sample(sample, 640) for sample in cracked + clean]
    for conditions in ([], ["blur"], ["noise"], ["h264"], ["blur", "h264"]):
        degraded = [
            compose_conditions(conditions)(index, rgb) for index, (rgb, _) in enumerate(photos)
        ]
        for name, inspector in inspectors.items():
            accumulator, start = MetricAccumulator(), time.perf_counter()
            results = [inspector(rgb) for rgb in degraded]
            seconds = time.perf_counter() - start
            for result, (_, mask) in zip(results, photos[: len(cracked)], strict=False):
                accumulate_inspection(accumulator, result, GroundTruth(mask))
            scores = {
                "line_f1": accumulator.compute_scores()["line_f1"],
                "photos": len(cracked),
                "false_alarms": sum(bool(result.cracks) for result in results[len(cracked) :]),
                "crack_free": len(clean),
                "ms": round(1000 * seconds / len(photos), 1),
            }
            print("+".join(conditions) or "clean", name, json.dumps(scores), flush=True)


if __name__ == "__main__":
    parts = {
        "denoise": partial(score_denoisers, GAUSSIAN_NOISES),
        "speckle": partial(score_denoisers, SPECKLE_NOISES),
        "deblur": score_deblurrer,
        "default": score_default_pipeline,
    }
    if len(sys.argv) not in (3, 4) or sys.argv[2] not in parts:
        sys.exit(__doc__)
    parts[sys.argv[2]](Path(sys.argv[1]), next(iter(sys.argv[3:]), None))
