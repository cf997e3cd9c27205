// Submits one model response three times, as retries would, and gets one refund. Needs Node.js 18 or later.
//
//     EXECUTOR_KEY=$(executor keys create --principal support-bot --role caller) node refund.mjs

const base = process.env.EXECUTOR_URL ?? "http://127.0.0.1:8000";
const key = process.env.EXECUTOR_KEY;

// Repeating a request is safe, so one loop covers a lost connection, a server that is away and a slow tool.
async function runTurn(response, requestId) {
  let turn, failure;
  for (let attempt = 0; attempt < 8; attempt++) {
    if (attempt) await new Promise((resume) => setTimeout(resume, 100 * 2 ** attempt));
    let reply, text;
    try {
      reply = await fetch(`${base}/v1/turns`, {
        method: "POST",
        headers: { Authorization: `Bearer ${key}`, "Content-Type": "application/json" },
        body: JSON.stringify({ response, request_id: requestId, wait: 20 }),
      });
      text = await reply.text();
    } catch (error) {
      failure = error;
      continue;
    }
    if (!reply.ok) {
      failure = new Error(`${reply.status}: ${text}`);
      if (reply.status < 500) throw failure;
      continue;
    }
    turn = JSON.parse(text);
    if (reply.status === 200 || turn.outcomes.some(({ status }) => status === "awaiting_approval")) break;
  }
  if (!turn) throw failure;
  return turn; // a call that is still open has a result that tells the model not to call again
}

// Stands in for `await reply.text()` of a request to the model. As text, its long numbers are not rounded on the way.
function askModel(callId) {
  const call = { type: "function_call", call_id: callId, name: "refund" };
  call.arguments = '{"order_id": "ORDER-1001", "amount_cents": 4200}';
  return JSON.stringify({ object: "response", status: "completed", output: [call] });
}

const steps = [
  ["first request", "call_1"],
  ["network retry", "call_1"],
  ["model asked again", "call_2"],
];
for (const [step, callId] of steps) {
  const { outcomes } = await runTurn(askModel(callId), "ticket-81"); // append its `messages` to the transcript
  const [{ status, replayed }] = outcomes;
  console.log(`${step}: ${status}${replayed ? " (replayed)" : ""}`);
}
