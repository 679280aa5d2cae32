"""The default answer, for a message that matches no directive or rule."""

import re

_ENGLISH_ANSWER = """\
This is a **scripted** answer: no model is connected. The sessions, the server and the \
database are real.

| Try | What happens |
|---|---|
| `/resume` | Switch to another session, in place |
| `/side TEXT` | Explore something in a side task |
| `/promote` | Make that side task a session of its own |

To talk to a real model:

```sh
export OPENAI_BASE_URL=… OPENAI_API_KEY=… MAO_MODEL=…
mao-agent
```
"""

_CHINESE_ANSWER = """\
这是**脚本**回答：当前没有连接模型，但会话、服务器和数据库都是真实的。

| 试一试 | 效果 |
|---|---|
| `/resume` | 原地切换到另一个会话 |
| `/side 内容` | 在边路任务中探索一个想法 |
| `/promote` | 把边路任务升级为主会话 |

连接真实模型：

```sh
export OPENAI_BASE_URL=… OPENAI_API_KEY=… MAO_MODEL=…
mao-agent
```
"""


def get_demo_answer(prompt: str) -> str:
    return _CHINESE_ANSWER if re.search("[\u4e00-\u9fff]", prompt) else _ENGLISH_ANSWER
