DEVICE = {"id": "desk", "name": "desk"}


async def read_until_inbox(socket, *expected_ids):
    def is_expected(frame):
        is_inbox = frame["type"] == "inbox_snapshot"
        return is_inbox and get_ids(frame["data"]["inbox"]) == list(expected_ids)

    return (await socket.read_until(is_expected))[-1]["data"]["inbox"]["items"]


def get_ids(inbox):
    return [item["id"] for item in inbox["items"]]


async def start_deferred_call(user, **settings):
    """Return a socket, and the routing fields of the call that it asks its user about."""
    body = {"executionMode": "LOCAL", "workspace": "/ws", "targetDeviceId": DEVICE["id"]}
    session_id = (await user.create_session(**body, **settings))["id"]
    socket = await user.open_socket(device=DEVICE, processId="first")
    await socket.send_message(session_id, "contract shell")
    request = (await socket.read_until_type("tool_execute", canDefer=True))[-1]["data"]
    fields = {"sessionId": session_id, "requestId": request["requestId"]}
    await socket.send_frame("tool_deferred", **fields)
    await socket.drain_frames()
    return socket, fields


async def test_inbox_is_ordered_and_pushed_to_subscribers_only(context):
    user, main_id, running_id = context.user, context.ids["main"], context.ids["100% done"]
    watcher, sender = await user.open_socket(), await user.open_socket()
    assert watcher.frames[0]["data"]["inbox"] is True
    await watcher.send_frame("subscribe_inbox")
    await read_until_inbox(watcher)

    waiting_id = (await start_deferred_call(user))[1]["sessionId"]
    await sender.run_turn(main_id, "contract plain")
    task_id = await sender.create_side_task(main_id, "contract fail")
    await sender.read_until_run_end(task_id)
    await sender.send_message(running_id, "contract held")
    expected_ids = [waiting_id, task_id, main_id, running_id]
    items = await read_until_inbox(watcher, *expected_ids)
    phases = ["WAITING_APPROVAL", "FAILED", "COMPLETED", "RUNNING"]
    assert [item["phase"] for item in items] == phases
    assert get_ids(await user.get("/sessions/inbox")) == expected_ids
    limited = await user.get("/sessions/inbox", unreadLimit=1)
    assert (get_ids(limited), limited["hasMore"]) == ([waiting_id, task_id, running_id], True)

    await user.put(f"/sessions/{task_id}/read")
    await read_until_inbox(watcher, waiting_id, main_id, running_id)
    await user.put(f"/sessions/{main_id}/archive")
    await read_until_inbox(watcher, waiting_id, running_id)
    context.release_gate("held")
    await sender.read_until_run_end(running_id)
    await user.delete(f"/sessions/{running_id}")
    await read_until_inbox(watcher, waiting_id)
    assert "inbox_snapshot" not in {frame["type"] for frame in sender.frames}


async def test_approval_that_only_the_client_requires_is_in_the_inbox(context):
    socket, fields = await start_deferred_call(context.user, permissionLevel="FULL")
    await socket.send_frame("subscribe_inbox")
    await socket.read_until(
        lambda frame: (
            frame["type"] == "inbox_snapshot"
            and [item["phase"] for item in frame["data"]["inbox"]["items"]] == ["WAITING_APPROVAL"]
        )
    )
    await socket.send_frame("tool_approval", **fields, claim=True)
    await socket.read_until_type("session_status", phase="RUNNING")
    assert (await context.user.get(f"/sessions/{fields['sessionId']}"))["pendingApprovalCount"] == 0


async def test_deferred_call_moves_to_subscriber_once_its_process_is_gone(context):
    first, fields = await start_deferred_call(context.user)
    second = await context.user.open_socket(device=DEVICE, processId="second")
    await second.send_frame("subscribe", sessionId=fields["sessionId"])
    assert "tool_execute" not in {frame["type"] for frame in await second.drain_frames()}
    first.abort_connection()
    await second.read_until_type("tool_execute", requestId=fields["requestId"])
    await second.send_frame("tool_approval", **fields)
    await second.send_frame("tool_result", **fields, result="{}")
    assert (await second.read_until_run_end())[-1]["data"]["phase"] == "COMPLETED"


async def test_deferred_call_is_granted_only_to_its_process(context):
    owner, fields = await start_deferred_call(context.user)
    other = await context.user.open_socket(device=DEVICE, processId="second")
    for socket, frame_type, extra_fields, is_granted in (
        (other, "tool_deferred", {}, False),
        (other, "tool_approval", {"claim": True}, False),
        (owner, "tool_approval", {"claim": True}, True),
    ):
        await socket.send_frame(frame_type, **fields, **extra_fields)
        result = (await socket.read_until_type("tool_claim_result"))[-1]["data"]
        assert result == {"requestId": fields["requestId"], "granted": is_granted}
