"""Linear layouts over GF(2), the named layouts of Gluon, and plans for moving data between layouts."""

from tegula.layouts.access import bank_conflicts
from tegula.layouts.conversion import conversion_cost
from tegula.layouts.distributed import (
    AutoLayout,
    BlockedLayout,
    CoalescedLayout,
    DistributedLinearLayout,
    DotOperandLayout,
    NamedDistributedLayout,
    NVMMADistributedLayout,
    SliceLayout,
    warps_per_cta,
)
from tegula.layouts.fields import NamedLayout, bases_per_dim
from tegula.layouts.linear import Columns, DistributedLayout, LayoutError, SharedLayout
from tegula.layouts.shared import (
    MBarrierLayout,
    NamedSharedLayout,
    NVMMASharedLayout,
    PaddedSharedLayout,
    SharedLinearLayout,
    SwizzledSharedLayout,
)

__all__ = [
    "AutoLayout",
    "BlockedLayout",
    "CoalescedLayout",
    "Columns",
    "DistributedLayout",
    "DistributedLinearLayout",
    "DotOperandLayout",
    "LayoutError",
    "MBarrierLayout",
    "NVMMADistributedLayout",
    "NVMMASharedLayout",
    "NamedDistributedLayout",
    "NamedLayout",
    "NamedSharedLayout",
    "PaddedSharedLayout",
    "SharedLayout",
    "SharedLinearLayout",
    "SliceLayout",
    "SwizzledSharedLayout",
    "bank_conflicts",
    "bases_per_dim",
    "conversion_cost",
    "warps_per_cta",
]
