// Lets the RPC back end name bytes by a ticket instead of waiting for them. The near ends of Packtrain's
// tunnels redeem the tickets, so no server sees one. Without a collector, nothing changes.

static void (*collect_ticket)(uint64_t ticket, const char * name, void * data, size_t size) = nullptr;
static std::atomic<uint64_t> last_ticket;

#pragma pack(push, 1)
struct rpc_msg_ticket_req {
    uint64_t               ticket;
    rpc_msg_get_tensor_req bytes;
};
#pragma pack(pop)

static void send_ticket(rpc_dispatcher & to, rpc_cmd cmd, uint64_t ticket, const ggml_tensor * tensor, size_t offset, size_t size) {
    auto request = std::make_shared<rpc_msg_ticket_req>(rpc_msg_ticket_req{ticket, {serialize_tensor(tensor), offset, size}});
    to.send_async(cmd, request, sizeof(*request));
}

static bool read_by_ticket(rpc_dispatcher & from, const ggml_tensor * tensor, void * data, size_t offset, size_t size) {
    if (collect_ticket) {
        const uint64_t ticket = ++last_ticket;
        send_ticket(from, RPC_CMD_FETCH, ticket, tensor, offset, size);
        collect_ticket(ticket, tensor->name, data, size);
    }
    return collect_ticket;
}

static bool copy_by_ticket(rpc_dispatcher & from, const ggml_tensor * src, rpc_dispatcher & to, const ggml_tensor * dst) {
    if (collect_ticket && ggml_nbytes(src)) {
        const uint64_t ticket = ++last_ticket;
        send_ticket(from, RPC_CMD_FETCH, ticket, src, 0, ggml_nbytes(src));
        send_ticket(to, RPC_CMD_DELIVER, ticket, dst, 0, ggml_nbytes(src));
    }
    return collect_ticket;
}

extern "C" {
GGML_BACKEND_API void packtrain_set_ticket_collector(void (*collect)(uint64_t, const char *, void *, size_t));
GGML_BACKEND_API uint64_t packtrain_mark(const char * endpoint);
}

void packtrain_set_ticket_collector(void (*collect)(uint64_t, const char *, void *, size_t)) {
    collect_ticket = collect;
}

// A ticket for no bytes, behind all that has been sent to a server which is in use.
uint64_t packtrain_mark(const char * endpoint) {
    const uint64_t ticket = ++last_ticket;
    send_ticket(*get_dispatcher(endpoint), RPC_CMD_MARK, ticket, nullptr, 0, 0);
    return ticket;
}
