"""Sending an entry's message through a Prefect notification block."""

import asyncio
import inspect

import httpx
import prefect.blocks.notifications  # noqa: F401  A block's class must be imported to be loaded.
from prefect.blocks.abstract import NotificationBlock
from prefect.blocks.core import Block

from k3repro.core.errors import BadInput
from k3repro.core.matrix import Notify
from k3repro.core.nightly import EntryOutcome
from k3repro.core.progress import log
from k3repro.core.threads import within

_TIMEOUT_S = 60


def load_block(slug: str) -> NotificationBlock:
    """Errors give no detail of the block: a webhook's URL is its secret."""
    try:
        block = Block.load(slug)
    except Exception as error:
        raise BadInput(
            f'the block "{slug}" cannot be loaded from Prefect ({type(error).__name__}); '
            "`prefect block ls` shows the saved ones"
        ) from None
    if not isinstance(block, NotificationBlock):
        raise BadInput(f'the block "{slug}" sends no notifications; name one such as slack-webhook')
    return block


def notify(wanted: Notify | None, outcome: EntryOutcome) -> list[str]:
    """Gives why it failed, and never raises: the outcome matters more than its delivery."""
    if wanted is None or outcome.outcome not in wanted.on:
        return []
    block = None
    try:
        block = loaded = load_block(wanted.block)
        within(_TIMEOUT_S, lambda: _send(loaded, outcome))
    except Exception as error:
        problem = f"The notification for {outcome.entry} was not sent: {_cause(error, block)}"
        log.warning("%s", problem)
        return [problem]
    return []


def _send(block: NotificationBlock, outcome: EntryOutcome) -> None:
    subject = f"k3repro nightly: {outcome.entry}: {outcome.outcome.replace('_', ' ')}"
    with block.raise_on_failure():
        sending = block.notify(outcome.message, subject)
        if inspect.iscoroutine(sending):
            asyncio.run(sending)


def _cause(error: Exception, block: NotificationBlock | None) -> str:
    if block is None:
        return str(error)
    if isinstance(error, httpx.HTTPStatusError):
        return f"the webhook answered with status {error.response.status_code}"
    cause = f"the block failed with {type(error).__name__}"
    if not getattr(block, "allow_private_urls", True):
        cause += "; if its URL is on your own network, save it with allow_private_urls=True"
    return cause
