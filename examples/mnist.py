"""Train a hidden Chow-Liu tree on MNIST, report its test bits per dimension, and draw samples and inpainted halves.

    python examples/mnist.py mnist.npz [--units 128] [--output mnist]

The file holds the uint8 arrays `x_train` and `x_test`. The output folder gets the model, the picture and checkpoints,
so that the same command resumes an interrupted run. The picture needs matplotlib.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import sumprod as sp

SIDE, SHOWN, HELD_OUT = 28, 12, 3000
PIXELS = [sp.Discrete(f"pixel{number}", 256) for number in range(SIDE * SIDE)]


def bits_per_dimension(log_likelihood):
    return -log_likelihood / len(PIXELS) / np.log(2)


def train(images, units, folder):
    """Start small with leaves that all pixels share, double the units in stages, and then let each pixel differ."""
    validation, rows = np.split(np.random.default_rng(0).permutation(images), [HELD_OUT])

    def stage(name, model, **options):
        def report(epoch, log_likelihood):
            print(f"{name}, epoch {epoch}: {bits_per_dimension(log_likelihood):.4f} bits on validation", flush=True)

        checkpoint = folder / f"{name.replace(' ', '-')}.checkpoint"
        options |= {"pseudocount": 0.003, "validation": validation, "checkpoint": checkpoint, "on_epoch": report}
        return sp.learn.em(model, rows, **options)

    width = min(units, 32)
    model = sp.structures.hclt(PIXELS, rows, width, tie_leaves=True)
    model = stage(f"{width} units", model, epochs=4, batch_size=1024, step_size=(0.9, 0.2))
    while (width := 2 * width) <= units:
        model = stage(f"{width} units", sp.algebra.grow(model, 1.0), epochs=4, batch_size=4096, step_size=(0.9, 0.3))
    return stage(f"{width // 2} units untied", sp.algebra.untie(model), epochs=1, batch_size=8192, step_size=0.05)


def draw(model, images, path):
    """Save rows of samples, of test images, and of those images with the lower or the left half redrawn."""
    rows = {"samples": model.sample(SHOWN, seed=0).to_numpy(float), "test images": images[:SHOWN]}
    for name, half in {
        "lower half redrawn": np.s_[:, SIDE // 2 :],
        "left half redrawn": np.s_[..., : SIDE // 2],
    }.items():
        gaps = images[:SHOWN].reshape(SHOWN, SIDE, SIDE).astype(float)
        gaps[half] = np.nan
        (rows[name],) = model.impute(gaps.reshape(SHOWN, -1), draws=1, seed=0)
    figure = Figure(figsize=(9, 4.4), layout="constrained")
    for axes, (name, row) in zip(figure.subplots(len(rows)), rows.items(), strict=True):
        axes.imshow(np.hstack(row.reshape(SHOWN, SIDE, SIDE)), cmap="gray_r", vmin=0, vmax=255)
        axes.set_title(name, loc="left")
        axes.set_axis_off()
    figure.savefig(path, dpi=150)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--units", type=int, default=128, choices=[8, 16, 32, 64, 128, 256])
    parser.add_argument("--output", type=Path, default=Path("mnist"))
    options = parser.parse_args()
    if not options.data.is_file():
        parser.error(f"there is no file {options.data}")
    with np.load(options.data) as data:
        images, test_images = (data[name].reshape(-1, len(PIXELS)) for name in ("x_train", "x_test"))
    options.output.mkdir(parents=True, exist_ok=True)
    model = train(images, options.units, options.output)
    model.save(options.output / "mnist.spc")
    print(f"Test set: {bits_per_dimension(model.log_prob(test_images).mean()):.4f} bits per dimension")
    draw(model, test_images, options.output / "mnist.png")
    print(f"The model and a picture are in {options.output}")


if __name__ == "__main__":
    main()
