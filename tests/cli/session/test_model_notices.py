from mao_agent.session.updates import Notice
from mao_protocol.events import ContextWindow, Frame
from tests.support.model import embed_replies, generate_marker


async def test_model_notice_is_shown_with_answer(start_client, user):
    client = await start_client(user.url, user.token)
    reply = {"text": "ok", "status": 400, "error": "gemma does not support tools", "times": 1}
    await client.run_turn(embed_replies(generate_marker(), reply))
    assert client.answer_text == "ok"
    assert client.get_updates(Notice) == [
        Notice("The model does not support tools, so it answers without them.", "warn")
    ]


async def test_context_percent_uses_window_of_model_server(start_client, user):
    client = await start_client(user.url, user.token)
    await client.run_turn("hi")
    client.chat.registry.route_frame(Frame(client.session_id, ContextWindow(0, 1024, 4096)))
    assert client.chat.foreground.context_percent == 25
