"""The processes that train one model, as torchrun or `accelerate launch` starts them.

accelerate's own state is not used: it is global, so it would conflict with a caller's `Accelerator`.
"""

import os
from collections.abc import Sequence
from typing import Self

import attrs
import torch
from torch import Tensor, distributed

from qgkit.api.hub import get_process_device
from qgkit.devices import get_default_device


@attrs.frozen
class ProcessGroup:
    device: torch.device
    process_index: int = 0
    num_processes: int = 1

    @classmethod
    def from_environment(cls) -> Self:
        if int(os.environ.get("WORLD_SIZE", "1")) == 1:
            return cls(get_default_device())
        device = get_process_device()
        if is_cuda := device.type == "cuda":
            torch.cuda.set_device(device)
        if not distributed.is_initialized():
            distributed.init_process_group("nccl" if is_cuda else "gloo")
        return cls(device, distributed.get_rank(), distributed.get_world_size())

    @property
    def is_main_process(self) -> bool:
        return self.process_index == 0

    def synchronize_processes(self) -> None:
        if self.num_processes > 1:
            distributed.barrier()

    def get_local_shard[T](self, items: Sequence[T]) -> Sequence[T]:
        return items[self.process_index :: self.num_processes]

    def gather_lists[T](self, items: list[T]) -> list[T]:
        """Return the concatenation of every process's `items`, in process order."""
        gathered = [items] * self.num_processes
        if self.num_processes > 1:
            distributed.all_gather_object(gathered, items)
        return [*part for part in gathered]

    def sum_in_place(self, tensors: Sequence[Tensor]) -> None:
        if self.num_processes > 1:
            for work in [distributed.all_reduce(tensor, async_op=True) for tensor in tensors]:
                work.wait()

    def broadcast_weights(self, module: torch.nn.Module) -> None:
        if self.num_processes > 1:
            for tensor in module.state_dict().values():
                distributed.broadcast(tensor, 0)

    def sum_gradients(self, parameters: Sequence[Tensor]) -> None:
        """A parameter that no process used keeps no gradient, as with a single process."""
        if self.num_processes == 1:
            return
        use_counts = torch.tensor([int(each.grad is not None) for each in parameters], device=self.device)
        self.sum_in_place([use_counts])
        gradients = []
        for parameter, use_count in zip(parameters, use_counts.tolist(), strict=True):
            if use_count:
                parameter.grad = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
                gradients.append(parameter.grad)
        self.sum_in_place(gradients)
