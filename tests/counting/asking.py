from tests.support.model_script import REQUEST_MODEL, Say, Tokens

TOKENS = Tokens(100, 10)


def request(model, tokens=TOKENS):
    prompt = model.script(Say("one two three", tokens=tokens)).prompt
    return {"model": REQUEST_MODEL, "messages": [{"role": "user", "content": prompt}]}


def ask(client, model, tokens=TOKENS, stream=False):
    options = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    return client.chat.completions.create(**request(model, tokens), **options)


def totals(seen):
    """Input and output tokens. The metrics must agree with the sum over the spans."""
    counted = tuple(
        seen.metric(f"gen_ai_client_inference_usage_{kind}_tokens_total")
        for kind in ("input", "output")
    )
    summed = tuple(
        sum(span.attributes.get(f"gen_ai.usage.{kind}_tokens", 0) for span in seen.spans)
        for kind in ("input", "output")
    )
    assert counted == summed
    return counted
