from tests.support.nodes import borrow, load, recorded_node
from tests.support.random_models import write_random_model
from tests.support.waiting import eventually


async def test_new_names_reach_the_other_side_while_a_model_is_loaded(node, computer, tmp_path):
    desk = await borrow(node, computer("desk"))
    await load(node, write_random_model(tmp_path / "random.gguf"), "desk/CPU=1", run_on="local")
    async with recorded_node(desk.home) as owner:
        await owner.sharing.attach()
        owner.change_settings(name="study")
        await owner.tell_gate_the_name()
        node.change_settings(name="satchel")

        [lender] = await node.pool.refresh()
        assert [each.id for each in lender.inventory.devices] == ["study/CPU"]
        assert [each.name for each in owner.pool.computers()] == ["satchel"]
        await eventually(lambda: [each.borrower for each in owner.sharing.state.loans] == ["satchel"])
    await load(node, tmp_path / "random.gguf", "study/CPU=1", run_on="local")
