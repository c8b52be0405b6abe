"""Pairs each kind of target with its toolkit."""

from tvm_harness.core.case import Case
from tvm_harness.steps.backends.cuda import CudaToolkit
from tvm_harness.steps.backends.toolkit import DriverToolkit, Toolkit
from tvm_harness.steps.session import Session

_TOOLKITS = {"llvm": Toolkit, "cuda": CudaToolkit}


def toolkit_of(session: Session, case: Case) -> Toolkit:
    toolkit = _TOOLKITS.get(session.target_of(case).kind, DriverToolkit)
    return toolkit(session, case)
