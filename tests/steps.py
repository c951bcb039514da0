"""The real training step on the smoke experiment's bank."""

from tests.helpers import CPU, smoke_config
from trainer.assembly.generator import initial_weights
from trainer.assembly.job import build_job
from trainer.runtime.ranks import Ranks

# An untrained DINOv2 with two layers in the loss, beside the two pixel encoders.
SEVERAL_ENCODERS = [
    "encoder=[dinov2,pixels,motion]",
    "encoder.dinov2={model:random,layers:[1,2],frames:2,size:28,weight:[2.0,0.5]}",
    "encoder.dinov2.architecture={hidden_size:12,num_hidden_layers:2,num_attention_heads:2}",
]


def smoke_step(bank, *overrides, ranks=None):
    config, ranks = smoke_config(f"data.cache={bank}", *overrides), ranks or Ranks(CPU)
    weights = initial_weights(config)
    return build_job(config, ranks, weights).stages(weights).main()


def student_of(step):
    return step.descent.student


def raw_gradient(step, update=1, metrics=None):
    return step.gradient(update, {} if metrics is None else metrics).tensors
