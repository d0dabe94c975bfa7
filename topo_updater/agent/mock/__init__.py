"""The reconcilers that advertise mock resources and remove the startup taint."""
