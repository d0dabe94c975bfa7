"""The edge towards the machine: sysfs, procfs, NVML, udev and inotify."""
