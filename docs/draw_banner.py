"""Draw the README's animation: python docs/draw_banner.py"""

from pathlib import Path

import jax

import mocax

if __name__ == "__main__":
    key, walk, wave = jax.random.key(3), mocax.samples.walk(75), mocax.samples.wave(75)
    clip = mocax.swap_body_parts(walk, wave, parts=["right_arm"], key=key).clip
    standard = mocax.AugmentationPipeline.standard(clip.skeleton, num_frames=60)
    pipeline = mocax.AugmentationPipeline([mocax.scale_bones, standard, mocax.plant_feet])
    draws = mocax.unstack(pipeline.batch(mocax.stack([clip] * 3), key=key))
    mocax.plot(
        mocax.pad(clip, num_frames=60),
        *draws,
        titles=["original", *["augmented"] * 3],
        columns=4,
        path=Path(__file__).with_name("banner.gif"),
        overwrite=True,
    )
