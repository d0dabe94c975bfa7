from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Nothing(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Announcement(_message.Message):
    __slots__ = ("version", "endpoint", "resource_name", "options")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    ENDPOINT_FIELD_NUMBER: _ClassVar[int]
    RESOURCE_NAME_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    version: str
    endpoint: str
    resource_name: str
    options: Options
    def __init__(self, version: _Optional[str] = ..., endpoint: _Optional[str] = ..., resource_name: _Optional[str] = ..., options: _Optional[_Union[Options, _Mapping]] = ...) -> None: ...

class Options(_message.Message):
    __slots__ = ("pre_start_required", "get_preferred_allocation_available")
    PRE_START_REQUIRED_FIELD_NUMBER: _ClassVar[int]
    GET_PREFERRED_ALLOCATION_AVAILABLE_FIELD_NUMBER: _ClassVar[int]
    pre_start_required: bool
    get_preferred_allocation_available: bool
    def __init__(self, pre_start_required: _Optional[bool] = ..., get_preferred_allocation_available: _Optional[bool] = ...) -> None: ...

class DeviceList(_message.Message):
    __slots__ = ("devices",)
    class Zone(_message.Message):
        __slots__ = ("ID",)
        ID_FIELD_NUMBER: _ClassVar[int]
        ID: int
        def __init__(self, ID: _Optional[int] = ...) -> None: ...
    class Zones(_message.Message):
        __slots__ = ("nodes",)
        NODES_FIELD_NUMBER: _ClassVar[int]
        nodes: _containers.RepeatedCompositeFieldContainer[DeviceList.Zone]
        def __init__(self, nodes: _Optional[_Iterable[_Union[DeviceList.Zone, _Mapping]]] = ...) -> None: ...
    class Device(_message.Message):
        __slots__ = ("ID", "health", "topology")
        ID_FIELD_NUMBER: _ClassVar[int]
        HEALTH_FIELD_NUMBER: _ClassVar[int]
        TOPOLOGY_FIELD_NUMBER: _ClassVar[int]
        ID: str
        health: str
        topology: DeviceList.Zones
        def __init__(self, ID: _Optional[str] = ..., health: _Optional[str] = ..., topology: _Optional[_Union[DeviceList.Zones, _Mapping]] = ...) -> None: ...
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    devices: _containers.RepeatedCompositeFieldContainer[DeviceList.Device]
    def __init__(self, devices: _Optional[_Iterable[_Union[DeviceList.Device, _Mapping]]] = ...) -> None: ...

class Allocation(_message.Message):
    __slots__ = ("container_requests",)
    class Container(_message.Message):
        __slots__ = ("devices_ids",)
        DEVICES_IDS_FIELD_NUMBER: _ClassVar[int]
        devices_ids: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, devices_ids: _Optional[_Iterable[str]] = ...) -> None: ...
    CONTAINER_REQUESTS_FIELD_NUMBER: _ClassVar[int]
    container_requests: _containers.RepeatedCompositeFieldContainer[Allocation.Container]
    def __init__(self, container_requests: _Optional[_Iterable[_Union[Allocation.Container, _Mapping]]] = ...) -> None: ...

class Grants(_message.Message):
    __slots__ = ("container_responses",)
    class HostDevice(_message.Message):
        __slots__ = ("container_path", "host_path", "permissions")
        CONTAINER_PATH_FIELD_NUMBER: _ClassVar[int]
        HOST_PATH_FIELD_NUMBER: _ClassVar[int]
        PERMISSIONS_FIELD_NUMBER: _ClassVar[int]
        container_path: str
        host_path: str
        permissions: str
        def __init__(self, container_path: _Optional[str] = ..., host_path: _Optional[str] = ..., permissions: _Optional[str] = ...) -> None: ...
    class Container(_message.Message):
        __slots__ = ("devices",)
        DEVICES_FIELD_NUMBER: _ClassVar[int]
        devices: _containers.RepeatedCompositeFieldContainer[Grants.HostDevice]
        def __init__(self, devices: _Optional[_Iterable[_Union[Grants.HostDevice, _Mapping]]] = ...) -> None: ...
    CONTAINER_RESPONSES_FIELD_NUMBER: _ClassVar[int]
    container_responses: _containers.RepeatedCompositeFieldContainer[Grants.Container]
    def __init__(self, container_responses: _Optional[_Iterable[_Union[Grants.Container, _Mapping]]] = ...) -> None: ...
