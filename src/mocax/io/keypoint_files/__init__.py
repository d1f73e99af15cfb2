"""The files of depth cameras and pose estimators, which hold people's keypoints and no bones."""
