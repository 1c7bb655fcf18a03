"""A person approves each deletion on the terminal. With no terminal, the answer is no."""

import agent_otel as ao

ao.hooks.add(ao.policies.approval(ao.match(ao.ToolCall, "delete_*"), timeout=60))
accounts = {"old-test", "production"}


@ao.tool
def delete_account(name):
    accounts.remove(name)


@ao.agent
def janitor(name):
    try:
        delete_account(name)
    except ao.Reject as refusal:
        print(f"Kept {name}: {refusal.reason}")


janitor("old-test")
print(sorted(accounts))
