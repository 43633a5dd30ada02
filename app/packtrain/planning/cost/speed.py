"""The cost model: seconds for a token, for a prompt and for a load."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain, pairwise
from typing import NamedTuple

from msgspec.structs import replace

from packtrain.planning.cost.memory import shortfalls, state_bytes
from packtrain.planning.cost.offload import may_repack, prompt_gpu
from packtrain.planning.cost.route import Step, route
from packtrain.planning.values.computers import Device, DeviceProfile, LinkProfile, Site
from packtrain.planning.values.model import PROFILE_BATCH, ModelProfile, Tensor
from packtrain.planning.values.plan import Cost, Goal, Layout, Memory, Options
from packtrain.units import KB, MB

# Measured with tests/benchmarks.
# Sampling and passing on one token.
TOKEN_S = 0.00015
# Both ends of a tunnel and the engine's RPC threads, for one exchange.
RELAY_S = 0.00025
RELAY_BYTES_PER_S = 800 * MB
# Starting a runner, which reads the vocabulary twice; starting workers; and each lender's round trips.
START_S, VOCABULARY_ENTRY_S, WORKER_START_S = 0.17, 2.5e-6, 0.1
LOAD_ROUND_TRIPS = 45
# Of all that a worker's weights go through, the shares of single steps.
HASHING_SHARE, COPYING_SHARE, CLEARING_SHARE = 0.3, 0.4, 0.3
# From a layer's attention to its experts go the residual, its norm, and the experts' ids and weights.
EXPERT_INPUTS = 4
# Each of these that is beside the experts saves fetching one of those.
EXPERT_COMPANIONS = (".ffn_norm.", ".ffn_gate_inp.")
# Attention apart from its cache gives back the new key, the new value and its result.
ATTENTION_OUTPUTS = 3

# Fitted to published results with tests/benchmarks/published.py.
# On a GPU, choosing a layer's experts and adding up their results takes as many kernels as so many layers.
ROUTING_LAYERS = 0.6
# A GPU multiplies in tiles, so each expert that a batch uses costs it as much as so many more tokens would.
EXPERT_PADDING_TOKENS = 80
# Routing is uneven: half of the experts are still unused when a batch has so many tokens for each.
HALF_USED_TOKENS = 4

# From a GPU to experts in the same computer's RAM, and back. An estimate: those results cannot single it out.
HANDOVER_S = 5e-5

_FLOAT_BYTES = 4
_REQUEST_BYTES = KB // 2


class Workload(NamedTuple):
    """The lengths of the prompt and the reply by which plans are compared."""

    prompt_tokens: int
    reply_tokens: int

    @property
    def prompt_depth(self) -> int:
        return self.prompt_tokens // 2

    @property
    def reply_depth(self) -> int:
        return self.prompt_tokens + self.reply_tokens // 2


WORKLOADS: dict[Goal, Workload] = {"reply": Workload(100, 200), "prompt": Workload(4000, 200)}
# Plans are shown for a typical reply, and for full batches at the start of a prompt.
SHOWN_REPLY_DEPTH, SHOWN_PROMPT_DEPTH = WORKLOADS["reply"].reply_depth, 500


class Pace(NamedTuple):
    """Seconds for one generated token, and for one token of a prompt."""

    token_s: float = 0.0
    prompt_token_s: float = 0.0

    def plus(self, other: "Pace") -> "Pace":
        return Pace(self.token_s + other.token_s, self.prompt_token_s + other.prompt_token_s)

    def seconds(self, workload: Workload) -> float:
        return self.token_s * workload.reply_tokens + self.prompt_token_s * workload.prompt_tokens


class Processor(NamedTuple):
    """A device as it computes in one layout."""

    profile: DeviceProfile
    is_gpu: bool
    # Of the GPU that computes its prompts.
    prompt_profile: DeviceProfile | None = None


def processor(device: Device, *, repacks: bool = False, prompts_on: Device | None = None) -> Processor:
    profile = device.profile
    if not repacks and profile.without_repack != (1, 1):
        token, prompt = profile.without_repack
        profile = replace(
            profile,
            weight_bytes_per_s=profile.weight_bytes_per_s / token,
            prompt_parameters_per_s=profile.prompt_parameters_per_s / prompt,
        )
    return Processor(profile, device.is_gpu, prompts_on.profile if prompts_on else None)


class Work(NamedTuple):
    """What one token asks of a device. Fields may be arrays, with an entry for each layer."""

    layers: float = 0
    routed_layers: float = 0
    weight_bytes: float = 0
    cpu_state_bytes: float = 0
    gpu_state_bytes: float = 0
    prompt_parameters: float = 0
    prompt_state_bytes: float = 0
    # These are a token's share of what a whole batch needs once.
    padding_parameters: float = 0
    upload_bytes: float = 0

    def pace_on(self, processor: Processor) -> Pace:
        own, is_gpu, other = processor
        token_s = (
            (self.layers + self.routed_layers * ROUTING_LAYERS * is_gpu) * own.layer_s
            + self.weight_bytes / own.weight_bytes_per_s
            + (self.gpu_state_bytes if is_gpu else self.cpu_state_bytes) / own.state_bytes_per_s
        )
        if other and other.upload_bytes_per_s:
            return Pace(token_s, self._prompt_s(other, True) + self.upload_bytes / other.upload_bytes_per_s)
        return Pace(token_s, self._prompt_s(own, is_gpu))

    def _prompt_s(self, profile: DeviceProfile, is_gpu: bool) -> float:
        parameters = self.prompt_parameters + self.padding_parameters * is_gpu
        return (
            parameters / profile.prompt_parameters_per_s
            + self.prompt_state_bytes / profile.prompt_state_bytes_per_s
        )


def weights_work(model: ModelProfile, tensors: Iterable[Tensor], batch: int = PROFILE_BATCH) -> Work:
    """What it takes to multiply by these tensors."""
    output_bytes = dense_bytes = dense_parameters = expert_bytes = expert_parameters = 0
    for tensor in tensors:
        if tensor.layer is None:
            # A prompt needs the output layer for its last token only.
            output_bytes += tensor.size
        elif tensor.is_expert:
            expert_bytes += tensor.size
            expert_parameters += tensor.parameters
        else:
            dense_bytes += tensor.size
            dense_parameters += tensor.parameters
    share = model.expert_share
    used = batch * share / (batch * share + HALF_USED_TOKENS)
    return Work(
        weight_bytes=output_bytes + dense_bytes + expert_bytes * share,
        prompt_parameters=dense_parameters + expert_parameters * share,
        padding_parameters=expert_parameters * used * EXPERT_PADDING_TOKENS / batch,
        upload_bytes=(dense_bytes + expert_bytes * used) / batch,
    )


def suited_to(model: ModelProfile, device: DeviceProfile) -> DeviceProfile:
    """Its speeds for this model's mix of quantisations."""
    if not device.encodings:
        return device
    by_encoding: dict[int, list[Tensor]] = defaultdict(list)
    for tensor in (*chain.from_iterable(model.layer_tensors), *model.output_tensors):
        by_encoding[tensor.encoding].append(tensor)
    works = {encoding: weights_work(model, tensors) for encoding, tensors in by_encoding.items()}
    size = max(sum(work.weight_bytes for work in works.values()), 1)
    parameters = max(sum(work.prompt_parameters for work in works.values()), 1)
    token = prompt = 1.0
    for cost in device.encodings:
        work = works.get(cost.encoding, Work())
        token += (cost.token - 1) * work.weight_bytes / size
        prompt += (cost.prompt - 1) * work.prompt_parameters / parameters
    return replace(
        device,
        weight_bytes_per_s=device.weight_bytes_per_s / token,
        prompt_parameters_per_s=device.prompt_parameters_per_s / prompt,
        encodings=(),
    )


def state_work(model: ModelProfile, layer: int, batch: int, reply_depth: int, prompt_depth: int) -> Work:
    """What one layer's KV cache or recurrent state asks of a device, at those depths of context."""
    # A smaller KV type is less to read but more to decode, so it counts as 16 bits.
    state, fixed = model.states[layer], model.states[layer].fixed_bytes
    in_reply, in_prompt = (state_bytes(state, depth, "f16") - fixed for depth in (reply_depth, prompt_depth))
    return Work(
        layers=1,
        routed_layers=layer in model.layers_with_experts,
        cpu_state_bytes=fixed + in_reply * model.heads_per_kv,
        # A GPU reads the cache once for all the heads that share it.
        gpu_state_bytes=fixed + in_reply,
        prompt_state_bytes=fixed + in_prompt * model.heads_per_kv,
        upload_bytes=(fixed + in_prompt) / batch,
    )


class Traffic(NamedTuple):
    """What crosses one link for one token."""

    exchanges: int = 0
    token_bytes: int = 0
    prompt_token_bytes: int = 0
    # Of `token_bytes`, those that are a KV cache.
    state_bytes: int = 0

    def plus(self, other: "Traffic") -> "Traffic":
        return Traffic(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))

    def pace_on(self, link: LinkProfile, batch: int) -> Pace:
        waiting = self.exchanges * (link.round_trip_s + RELAY_S)
        byte_s = 1 / link.bytes_per_s + 1 / RELAY_BYTES_PER_S
        return Pace(waiting + self.token_bytes * byte_s, waiting / batch + self.prompt_token_bytes * byte_s)


def visit(model: ModelProfile, *, with_output: bool = False) -> Traffic:
    """A token's way to another node's layers, and back to the runner."""
    hidden = model.width * _FLOAT_BYTES
    if with_output:
        return Traffic(1, _REQUEST_BYTES + hidden + model.vocabulary * _FLOAT_BYTES, hidden)
    return Traffic(1, _REQUEST_BYTES + 2 * hidden, 2 * hidden)


def _visit_within_layer(model: ModelProfile, following: Step | None) -> Traffic:
    """The runner sends tensors all at once, but fetches them one at a time.

    It is from attention to the experts in `following`, or with None, to experts and back.
    """
    hidden, exchanges = model.width * _FLOAT_BYTES, 1
    if following:
        exchanges = EXPERT_INPUTS - sum(_has(following, each) for each in EXPERT_COMPANIONS)
    size = (EXPERT_INPUTS - 1 if following else EXPERT_INPUTS) * hidden
    return Traffic(exchanges, exchanges * _REQUEST_BYTES + size, size)


def _visit_to_attention(model: ModelProfile, layer: int, depth: int) -> Traffic:
    """The engine attends where those weights are, so it sends the cache there for every token."""
    size, state = EXPERT_INPUTS * model.width * _FLOAT_BYTES, state_bytes(model.states[layer], depth, "f16")
    return Traffic(ATTENTION_OUTPUTS, ATTENTION_OUTPUTS * _REQUEST_BYTES + size + state, size, state)


def _has(step: Step, part_of_name: str) -> bool:
    return any(part_of_name in each.name for each in step.tensors)


@dataclass
class Breakdown:
    """A layout's pace, by where the time goes."""

    # By device id, and by node name.
    devices: dict[str, Pace] = field(default_factory=dict)
    links: dict[str, Pace] = field(default_factory=dict)
    traffic: Traffic = field(default_factory=Traffic)

    def add(self, device: Device, pace: Pace) -> None:
        self.devices[device.id] = self.devices.get(device.id, Pace()).plus(pace)

    @property
    def network(self) -> Pace:
        return _total(self.links.values())

    @property
    def total(self) -> Pace:
        return _total([Pace(TOKEN_S), *self.devices.values(), self.network])


def break_down(
    model: ModelProfile,
    runner: Site,
    layout: Layout,
    batch: int,
    reply_depth: int = SHOWN_REPLY_DEPTH,
    prompt_depth: int = SHOWN_PROMPT_DEPTH,
) -> Breakdown:
    steps = route(model, layout)
    result = Breakdown()
    first_layer = next(position for position, step in enumerate(steps) if step.state_of is not None)
    runner_cpu, gpu, home = layout.runner_cpu, prompt_gpu(layout), steps[first_layer].device
    processors = {each.id: processor(each) for each in layout.devices}
    processors[runner_cpu.id] = processor(
        runner_cpu, repacks=may_repack(layout.devices_on(runner_cpu.node)), prompts_on=gpu
    )
    for step in steps[first_layer:]:
        device = step.device
        if step.state_of is None:
            work = weights_work(model, step.tensors, batch)
        else:
            home, work = device, state_work(model, step.state_of, batch, reply_depth, prompt_depth)
        pace = work.pace_on(processors[device.id])
        if device.id != home.id and device.node == home.node and any(each.is_expert for each in step.tensors):
            pace = pace.plus(Pace(HANDOVER_S))
        if gpu and device.id == runner_cpu.id:
            result.add(gpu, Pace(0, pace.prompt_token_s))
            pace = Pace(pace.token_s)
        result.add(device, pace)
    for node, traffic in _traffic(model, runner.name, steps, reply_depth).items():
        # A link that is not there yet is taken to be like the supply's.
        result.links[node] = traffic.pace_on(runner.links.get(node, runner.supply), batch)
        result.traffic = result.traffic.plus(traffic)
    return result


def _traffic(model: ModelProfile, runs_on: str, steps: list[Step], depth: int) -> dict[str, Traffic]:
    """Everything between two other nodes passes through the runner, so each stay on one is a visit."""
    by_node: dict[str, Traffic] = {}
    has_state = False
    for step, following in pairwise([*steps, None]):
        assert step
        node = step.device.node
        has_state |= step.state_of is not None
        if following and following.device.node == node:
            continue
        mid_layer = bool(following and following.tensors and following.tensors[0].layer is not None)
        to_experts, has_state = not has_state and any(each.layer is not None for each in step.tensors), False
        if node != runs_on:
            if to_experts and _has(step, ".attn_q") and _has(step, ".attn_output."):
                one = _visit_to_attention(model, step.tensors[0].layer or 0, depth)
            elif to_experts or mid_layer:
                one = _visit_within_layer(model, None if to_experts else following)
            else:
                one = visit(model, with_output=following is None)
            by_node[node] = by_node.get(node, Traffic()).plus(one)
    return by_node


def _total(paces: Iterable[Pace]) -> Pace:
    return Pace(*map(sum, zip(Pace(), *paces, strict=True)))


def predict(
    model: ModelProfile,
    sites: tuple[Site, ...],
    layout: Layout,
    options: Options,
    memory: dict[str, Memory],
    overflow: bool = False,
) -> Cost:
    """A layout's speeds, traffic and load time."""
    by_name = {site.name: site for site in sites}
    parts = break_down(model, by_name[layout.runs_on], layout, options.batch)
    overflow_bytes = shortfalls(layout.devices, memory).get(layout.runner_cpu.id, 0) if overflow else 0
    # A system pages out what it has not used for longest, which is just what comes next: so all is read.
    disk_s = memory[layout.runner_cpu.id].weights / model.disk_bytes_per_s if overflow_bytes else 0.0
    total = parts.total.plus(Pace(disk_s * model.expert_share, disk_s / options.batch))
    transfer_bytes, transfer_s, load_s = _loading(model, by_name, layout, memory)
    return Cost(
        tokens_per_s=1 / total.token_s,
        prompt_tokens_per_s=1 / max(total.prompt_token_s, 1e-9),
        load_s=load_s,
        transfer_bytes=transfer_bytes,
        transfer_s=transfer_s,
        round_trips_per_token=parts.traffic.exchanges,
        bytes_per_prompt_token=parts.traffic.prompt_token_bytes,
        network_share=parts.network.token_s / total.token_s,
        prompt_network_share=parts.network.prompt_token_s / max(total.prompt_token_s, 1e-9),
        overflow_bytes=overflow_bytes,
        sends_state=parts.traffic.state_bytes > 0,
    )


def _loading(
    model: ModelProfile, sites: dict[str, Site], layout: Layout, memory: dict[str, Memory]
) -> tuple[int, float, float]:
    """Bytes to send, the seconds that takes, and the seconds for the whole load."""
    runner = sites[layout.runs_on]
    missing = Counter[str]()
    for step in route(model, layout):
        if (node := step.device.node) != runner.name:
            missing[node] += int(sum(each.size * (1 - _stored(sites[node], each)) for each in step.tensors))
    links = {node: runner.links.get(node, runner.supply) for node in layout.lenders}
    # The runner's own link is taken to be the narrow one, so its transfers add up.
    sending_s = sum(missing[node] / link.bytes_per_s for node, link in links.items())
    supply_s = runner.missing_bytes / runner.supply.bytes_per_s
    here_s = there_s = 0.0
    for device in layout.devices:
        use, rate = memory[device.id], device.profile.load_bytes_per_s
        here_s += use.context * CLEARING_SHARE / rate
        if device.node != runner.name:
            there_s += use.weights / rate
        elif device.is_gpu:
            here_s += use.weights * COPYING_SHARE / rate
    if not runner.cpu.is_local:
        here_s += (
            max(0, model.size_bytes - runner.missing_bytes)
            * HASHING_SHARE
            / runner.cpu.profile.load_bytes_per_s
        )
    waiting_s = sum(LOAD_ROUND_TRIPS * link.round_trip_s for link in links.values())
    # A stock rpc-server is running already, and has no store that would need the model's hashes.
    has_workers = layout.lenders != layout.servers
    start_s = START_S + model.vocabulary * VOCABULARY_ENTRY_S + WORKER_START_S * has_workers
    holder = sites.get(runner.holder, runner)
    if holder.must_hash and (has_workers or not runner.cpu.is_local):
        start_s += model.size_bytes * HASHING_SHARE / holder.cpu.profile.load_bytes_per_s
    load_s = start_s + supply_s + max(sending_s, there_s) + here_s + waiting_s
    return runner.missing_bytes + missing.total(), supply_s + sending_s, load_s


def _stored(site: Site, tensor: Tensor) -> float:
    if tensor.layer is None or tensor.layer >= len(site.stored):
        return 0.0 if site.missing_bytes else 1.0
    return site.stored[tensor.layer]
