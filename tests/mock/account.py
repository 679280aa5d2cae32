TOKEN = "Qx7Lr2Vb9Zk4Tw8Hn3Jd"
SCENARIO = """
format: mao-scenario/1
password: correct horse
sessions:
  - {id: 7, title: Seven}
  - {id: 8, title: Eight, mode: LOCAL, workspace: /ws}
turns:
  - {when: slow, steps: [{say: one two}, {gate: g}, {say: " three"}]}
  - {when: tool, steps: [{tool: {name: shell, arguments: '{"command":"ls"}'}}, {say: ran}]}
  - {when: ask, steps: [{ask: {question: Which, options: [a, b]}}, {say: chosen}]}
"""
