"""The real training step on the smoke experiment's bank."""

import torch

from tests.helpers import CPU, smoke_config
from trainer.assembly.job import build_job
from trainer.assembly.preflight import Preflight
from trainer.config.stages import Programme
from trainer.runtime.ranks import Ranks

# An untrained DINOv2 with two layers in the loss, beside the two pixel encoders.
SEVERAL_ENCODERS = [
    "encoder=[dinov2,pixels,motion]",
    "encoder.dinov2={model:random,layers:[1,2],frames:2,size:28,weight:[2.0,0.5]}",
    "encoder.dinov2.architecture={hidden_size:12,num_hidden_layers:2,num_attention_heads:2}",
]
# The footage recipe's student, on the smoke experiment's codec.
FRAMEWISE = [
    "generator._target_=models.generators.framewise_wan.FramewiseWan",
    "sampler={levels:[1.0],first_chunk_steps:3,chunk_frames:1,window:3}",
]
ANCHORED = [*FRAMEWISE, "+generator.architecture.anchored=true", "sampler={window:4,sink:1}"]


def job_and_steps(config, ranks=None):
    flight = Preflight(config, ranks or Ranks(CPU)).for_training()
    job = build_job(flight)
    return job, job.steps(flight.weights)


def main_step(steps):
    return steps.of(Programme.of(steps.config, adapts=False).main)


def smoke_job(*overrides):
    return build_job(Preflight(smoke_config(*overrides), Ranks(CPU)).for_preparing())


def smoke_steps(bank, *overrides, ranks=None):
    return job_and_steps(smoke_config(f"data.cache={bank}", *overrides), ranks)[1]


def smoke_step(bank, *overrides, ranks=None):
    return main_step(smoke_steps(bank, *overrides, ranks=ranks))


def student_of(step):
    return step.student.network


def raw_gradient(step, update=1, metrics=None):
    return step.gradient(update, {} if metrics is None else metrics).tensors


def conditional(settings=""):
    """Overrides that train on conditional matching alone."""
    own = "_target_:trainer.objectives.conditional.ConditionalMatching,spaces:[latents],pasts:4,rollouts:3"
    return [
        f"+objective.conditional={{{own}}}",
        f"++objective.conditional={{{settings}}}",
        "match.objectives=[conditional]",
    ]


def tether(slack):
    settings = f"_target_:trainer.objectives.tether.Tether,clips:4096,slack:{slack},weight:3.0"
    return [f"+objective.tether={{{settings}}}", "match.objectives=[tether]"]


def woken(step):
    """With no weight at zero, so that the gradient reaches every layer."""
    torch.manual_seed(0)
    torch.nn.init.normal_(student_of(step).module.proj_out.weight, std=0.1)
    return step


# The prediction recipes' student, with a patch for each pixel of the smoke experiment's clips.
EDITOR = [
    "generator._target_=models.generators.frame_editor.FrameEditor",
    "~generator.architecture",
    "+generator.architecture={widths:[4,4,4],patch_size:[1,1,1]}",
    "codec=pixels",
    "sampler={levels:[1.0],first_chunk_steps:2,chunk_frames:1,window:5,sink:1}",
]


def shaken(step):
    """With every weight moved, on all ranks alike, so that the heads pass a gradient."""
    student, random = student_of(step), torch.Generator().manual_seed(0)
    with torch.no_grad():
        for name, shard in student.shards().items():
            shard += 0.1 * torch.randn(student.parameters[name].shape, generator=random)[student.rows(name)]
    return step
