"""The current conversation, and the replies that the loaded model adds to it."""

import asyncio
import time
from collections.abc import Callable

from msgspec.structs import replace

from packtrain.chat.attachments import Attachment
from packtrain.chat.conversation import Conversation, Exchange
from packtrain.chat.details import PromptDetails, ReplyDetails
from packtrain.errors import PacktrainError
from packtrain.node.events import ConversationChanged, Emit, PromptProgress, Queued, Text
from packtrain.node.loader import Loader
from packtrain.node.replies import STOPPED, Replies
from packtrain.node.turns import OWNER
from packtrain.protocol.framing import Progress
from packtrain.protocol.runner import Done, Generate, Reading, Sampling, Token

# A kill loses no more of a reply than this.
KEEP_EVERY_S = 0.5


class Chatting:
    def __init__(self, loader: Loader, replies: Replies, emit: Emit) -> None:
        self.conversation = Conversation()
        self.is_replying = False
        # Called with each change that is worth saving, and whether that change took the draft.
        self.keep: Callable[[Conversation, bool], object] = lambda conversation, uses_draft: None
        self._idle = asyncio.Event()
        self._next_keep: asyncio.TimerHandle | None = None
        self._loader = loader
        self._replies = replies
        self._emit = emit
        self._stop = asyncio.Event()
        # Those shown but not yet in the conversation.
        self._tokens: list[Token] = []
        # The time that each of those took.
        self._gaps: list[float] = []

    async def start_new(self, system: str = "") -> None:
        self.show(Conversation(system))

    def show(self, conversation: Conversation) -> None:
        self._check_idle()
        self._become(conversation, replying=False)

    async def configure(self, **changes: object) -> None:
        """Its system prompt or sampling."""
        self._update()
        self._change(replace(self.conversation, **changes))

    async def show_version(self, index: int, version: int) -> None:
        self._check_idle()
        self._change(self.conversation.with_version(index, version))

    async def ask_again(self, index: int, prompt: str, sampling: Sampling) -> Done:
        """In a new version of that exchange, unless that would only leave an empty one behind."""
        self._check_idle()
        old = self.conversation.exchanges[index]
        if old is self.conversation.exchanges[-1] and prompt == old.prompt and not old.reply:
            return await self._reply(self.conversation, sampling)
        return await self._reply(self.conversation.with_new_version(index, prompt), sampling)

    async def send(self, prompt: str, sampling: Sampling, attachments: tuple[Attachment, ...] = ()) -> Done:
        """If the reply fails for good, the conversation keeps the message, the text so far and why."""
        self._check_idle()
        conversation = self.conversation.with_new(Exchange(prompt, attachments=attachments))
        return await self._reply(conversation, sampling, uses_draft=True)

    async def resume(self, sampling: Sampling) -> Done:
        """Goes on with the last reply from its last token. Another model writes a new version."""
        self._check_idle()
        if not self.conversation.exchanges:
            raise PacktrainError("There is no reply to continue", "send a message first")
        return await self._reply(self.conversation, sampling)

    async def stop(self) -> None:
        """Also ends a recovery."""
        self._stop.set()

    async def stop_and_wait(self) -> None:
        while self.is_replying:
            self._stop.set()
            await self._idle.wait()

    async def _reply(
        self, conversation: Conversation, sampling: Sampling, *, uses_draft: bool = False
    ) -> Done:
        # Whoever has the turn may be loading one.
        if not (self._loader.wish or self._replies.turns.is_taken):
            raise PacktrainError("No model is loaded", "load one to go on")
        self._stop, self._idle = asyncio.Event(), asyncio.Event()
        self._become(self._begun(conversation), replying=True)
        self.keep(self.conversation, uses_draft)
        if self._replies.turns.is_taken:
            self._emit(Queued())
        try:
            async with self._replies.turns.taken(OWNER, self._stop) as is_ours:
                done = await self._generate(sampling) if is_ours else STOPPED
            self._update(done=ReplyDetails.of(done))
            return done
        except PacktrainError as error:
            self._update(done=None, problem=str(error.problem.without_command()))
            raise
        finally:
            self._keep_now()
            self._become(self.conversation, replying=False)
            self._idle.set()

    def _begun(self, conversation: Conversation) -> Conversation:
        last = conversation.exchanges[-1]
        model, header = self._replies.model_name or last.model, self._loader.last_header
        if last.tokens and self._loader.wish and header and not header.is_known_as(last.model_id, last.model):
            conversation = conversation.with_new_version(len(conversation.exchanges) - 1, last.prompt)
        return conversation.with_last(replace(conversation.exchanges[-1], model=model, done=None, problem=""))

    async def _generate(self, sampling: Sampling) -> Done:
        last_token_at = 0.0

        def take(message: Token | Progress | Reading) -> None:
            nonlocal last_token_at
            if isinstance(message, Reading):
                header = self._loader.last_header
                self._update(reading=PromptDetails.of(message), model_id=header.model_id if header else "")
                self._become(self.conversation, replying=True)
                return
            if isinstance(message, Progress):
                self._emit(PromptProgress(message.fraction))
                return
            now = time.perf_counter()
            self._gaps.append(now - (last_token_at or now))
            last_token_at = now
            self._tokens.append(message)
            if not self._next_keep:
                self._next_keep = asyncio.get_running_loop().call_later(KEEP_EVERY_S, self._keep_now)
            self._emit(Text(message.text))

        def add_note(note: str) -> None:
            self._update(notes=(*self.conversation.exchanges[-1].notes, note))
            self._become(self.conversation, replying=True)

        # The turn before ours may have loaded another model.
        self.conversation = chat = self._begun(self.conversation)
        request = Generate(chat.messages(), sampling, chat.exchanges[-1].tokens, chat.last_reading())
        return await self._replies.write(request, take, self._stop, add_note)

    def _keep_now(self) -> None:
        if self._next_keep:
            self._next_keep.cancel()
            self._next_keep = None
        self._update()
        self._change(self.conversation)

    def _change(self, conversation: Conversation) -> None:
        self._become(conversation, replying=self.is_replying)
        self.keep(conversation, False)

    def _update(self, **changes: object) -> None:
        """Also moves the tokens that were shown into the conversation."""
        if not self._tokens and not changes:
            return
        last, tokens, self._tokens = self.conversation.exchanges[-1], self._tokens, []
        reply, ids = (
            last.reply + "".join(each.text for each in tokens),
            (*last.tokens, *(each.id for each in tokens)),
        )
        grown, seconds, self._gaps = replace(last, reply=reply, tokens=ids, **changes), sum(self._gaps), []
        if grown.parts().reasoning != last.parts().reasoning:
            grown = replace(grown, reasoning_s=last.reasoning_s + seconds)
        self.conversation = self.conversation.with_last(grown)

    def _check_idle(self) -> None:
        if self.is_replying:
            raise PacktrainError("A reply is still being written", "stop it or wait for it")

    def _become(self, conversation: Conversation, *, replying: bool) -> None:
        self.conversation, self.is_replying = conversation, replying
        self._emit(ConversationChanged(conversation, replying))
