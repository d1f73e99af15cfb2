"""From a folder of files to clips of one rig, rate, up axis and unit."""
