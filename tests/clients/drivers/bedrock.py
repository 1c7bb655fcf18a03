import json
import os

import boto3
import botocore.session
from botocore.config import Config

from tests.clients.drivers.base import Driver
from tests.support.model_formats import Converse

_session = botocore.session.Session()
_session.set_config_variable("config_file", os.devnull)
_session.set_config_variable("credentials_file", os.devnull)
_session.set_credentials("unused", "unused")
SESSION = boto3.Session(botocore_session=_session, region_name="us-east-1")


class Bedrock(Driver):
    name, provider, wire = "bedrock", "aws.bedrock", Converse
    model_name = "global.anthropic.claude-sonnet-4-5-20250929-v1:0"
    lacks = {"async": "boto3 has no async client"}  # noqa: RUF012

    def connect(self, retries=0, api_key="unused"):
        return SESSION.client(
            "bedrock-runtime",
            endpoint_url=self.server.origin,
            aws_access_key_id=api_key,
            aws_secret_access_key=api_key,
            config=Config(retries={"max_attempts": retries}),
        )

    def ask(self, client, prompt, **parameters):
        return client.converse(**self.arguments(prompt, **parameters))

    def stream(self, client, prompt, **parameters):
        return client.converse_stream(**self.arguments(prompt, **parameters))["stream"]

    def arguments(self, prompt, model=None, system=None, max_tokens=None, **settings):
        return {
            "modelId": model or self.model_name,
            "messages": self.messages(prompt),
            "system": [{"text": system}] if system else [],
            "inferenceConfig": settings | ({"maxTokens": max_tokens} if max_tokens else {}),
        }

    def embed(self, client, text):
        body = json.dumps({"inputText": text})
        return client.invoke_model(modelId="amazon.titan-embed-text-v2:0", body=body)

    def text(self, response):
        return response["output"]["message"]["content"][0]["text"]

    def messages(self, prompt):
        return [{"role": "user", "content": [{"text": prompt}]}]
