version: 2
channels:
  height:
    kind: preprocess
    loader: npy
    directory: height.3fe2aecad3d294d7
    inputs:
    - motion
    sources:
    - motion
    timestamps_from: motion
