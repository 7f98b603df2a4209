import type { ClientRequest } from "node:http";
import { ProxyAgent } from "proxy-agent";

/** Goes by HTTPS_PROXY and NO_PROXY. `watch` sees each request before it is sent. */
export function proxyAgent(watch?: (request: ClientRequest) => void): ProxyAgent {
  class Watching extends ProxyAgent {
    override connect(...[request, options]: Parameters<ProxyAgent["connect"]>) {
      watch?.(request);
      return super.connect(request, options);
    }
  }
  return new Watching({ keepAlive: true, keepAliveMsecs: 10_000 });
}
