"""Agents whose model is reached through a provider's own SDK, in each framework that can."""

import dataclasses

from tests.support.model_formats import Anthropic, Converse, Gemini, Responses

# boto3 would otherwise look for credentials in files and at a metadata address.
ENVIRONMENT = {
    "ANTHROPIC_API_KEY": "unused",
    "AWS_ACCESS_KEY_ID": "unused",
    "AWS_SECRET_ACCESS_KEY": "unused",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": "/dev/null",
    "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
    "AWS_MAX_ATTEMPTS": "1",
}


def build(driver, bill, monkeypatch):
    origin = driver.model.origin
    endpoints = dict.fromkeys(("AWS_ENDPOINT_URL", "ANTHROPIC_BASE_URL"), origin)
    for name, value in (ENVIRONMENT | endpoints).items():
        monkeypatch.setenv(name, value)
    if driver.framework.name == "sumospace":
        return _sumospace(driver, monkeypatch)
    builder = globals().get(f"_{driver.framework.name}")
    return builder(driver, bill, origin) if builder else driver.build()


def _mantis(driver, bill, origin):
    agent = driver.build()
    # Mantis takes a server on loopback for vLLM.
    agent.backend_capability = dataclasses.replace(agent.backend_capability, provider_hint="openai")
    return agent


def _sumospace(driver, monkeypatch):
    from sumospace.providers import PROVIDERS

    kernel = driver.build(provider="openai")
    monkeypatch.setitem(PROVIDERS, "openai", PROVIDERS[f"scripted-{id(driver)}"])
    return kernel


def _openai(driver, bill):
    from openai import AsyncAzureOpenAI, AsyncOpenAI

    if bill.provider.startswith("azure"):
        return AsyncAzureOpenAI(api_version="2025-04-01-preview", **driver.client_options())
    return AsyncOpenAI(**driver.client_options())


def _anthropic_options(driver):
    return {**driver.client_options(), "base_url": driver.model.origin}


def _gemini(origin):
    from google.genai import Client

    return Client(api_key="unused", vertexai=False, http_options={"base_url": origin})


def _langchain(driver, bill, origin):
    from langchain.agents import create_agent

    if bill.wire is Anthropic:
        from langchain_anthropic import ChatAnthropic

        model = ChatAnthropic(model=bill.model, **_anthropic_options(driver))
    elif bill.wire is Gemini:
        from langchain_google_genai import ChatGoogleGenerativeAI

        model = ChatGoogleGenerativeAI(model=bill.model, api_key="unused", base_url=origin)
    elif bill.wire is Converse:
        from langchain_aws import ChatBedrockConverse

        model = ChatBedrockConverse(model=bill.model, base_url=origin)
    else:
        from langchain_openai import ChatOpenAI

        options = {"stream_usage": True, "use_responses_api": bill.wire is Responses}
        model = ChatOpenAI(model=bill.model, **options, **driver.client_options())
    return create_agent(model, name="worker")


def _pydantic_ai(driver, bill, origin):
    from pydantic_ai import Agent

    if bill.wire is Anthropic:
        from anthropic import AsyncAnthropic
        from pydantic_ai.models.anthropic import AnthropicModel as Model
        from pydantic_ai.providers.anthropic import AnthropicProvider

        provider = AnthropicProvider(anthropic_client=AsyncAnthropic(**_anthropic_options(driver)))
    elif bill.wire is Gemini:
        from pydantic_ai.models.google import GoogleModel as Model
        from pydantic_ai.providers.google import GoogleProvider

        provider = GoogleProvider(client=_gemini(origin))
    elif bill.wire is Converse:
        from pydantic_ai.models.bedrock import BedrockConverseModel as Model
        from pydantic_ai.providers.bedrock import BedrockProvider

        provider = BedrockProvider(region_name="us-east-1", base_url=origin)
    else:
        from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
        from pydantic_ai.providers.openai import OpenAIProvider

        Model = OpenAIResponsesModel if bill.wire is Responses else OpenAIChatModel
        provider = OpenAIProvider(openai_client=_openai(driver, bill))
    return Agent(Model(bill.model, provider=provider), name="worker")


def _strands(driver, bill, origin):
    from strands import Agent, models

    if bill.wire is Anthropic:
        options = {"client_args": _anthropic_options(driver), "max_tokens": 1000}
        model = models.AnthropicModel(model_id=bill.model, **options)
    elif bill.wire is Gemini:
        model = models.GeminiModel(client=_gemini(origin), model_id=bill.model)
    elif bill.wire is Converse:
        model = models.BedrockModel(model_id=bill.model, endpoint_url=origin)
    elif bill.wire is Responses:
        options = {"client_args": driver.client_options(), "model_id": bill.model}
        model = models.OpenAIResponsesModel(**options)
    else:
        model = models.OpenAIModel(client=_openai(driver, bill), model_id=bill.model)
    return Agent(model, name="worker", callback_handler=None)


def _crewai(driver, bill, origin):
    from crewai import LLM

    if bill.wire is Anthropic:
        options = {"provider": "anthropic", "api_key": "unused", "base_url": origin}
    elif bill.wire is Gemini:
        client = {"http_options": {"base_url": origin}}
        options = {"provider": "gemini", "api_key": "unused", "client_params": client}
    elif bill.wire is Converse:
        options = {"provider": "bedrock"}
    else:
        api = "responses" if bill.wire is Responses else "completions"
        options = {"provider": "openai", "api": api, **driver.client_options()}
    return driver.build(llm=LLM(model=bill.model, **options))


def _openai_agents(driver, bill, origin):
    from agents import Agent, ModelSettings, OpenAIChatCompletionsModel, OpenAIResponsesModel

    through = {Anthropic: "anthropic", Gemini: "gemini", Converse: "bedrock/converse"}
    if bill.wire in through:
        from agents.extensions.models.litellm_model import LitellmModel

        model = LitellmModel(f"{through[bill.wire]}/{bill.model}", origin, "unused")
    else:
        kind = OpenAIResponsesModel if bill.wire is Responses else OpenAIChatCompletionsModel
        model = kind(bill.model, _openai(driver, bill))
    return Agent(name="worker", model=model, model_settings=ModelSettings(include_usage=True))


def _google_adk(driver, bill, origin):
    if bill.wire is Anthropic:
        from google.adk.models.anthropic_llm import AnthropicLlm

        return driver.build(model=AnthropicLlm(model=bill.model))
    return driver.build(model=driver.gemini(bill.model))
