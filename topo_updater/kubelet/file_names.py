"""The names of the files that we read in kubelet's directories."""

CPU_STATE = "cpu_manager_state"
MEMORY_STATE = "memory_manager_state"
DEVICE_STATE = "kubelet_internal_checkpoint"
DRA_STATE = "dra_manager_state"
ALLOCATED_PODS_STATE = "allocated_pods_state"
CONFIG = "config.yaml"
KUBEADM_FLAGS = "kubeadm-flags.env"
