import { once } from "node:events";
import { createServer } from "node:http";
import { type AddressInfo, connect } from "node:net";
import { TLSSocket } from "node:tls";
import { onTestFinished, vi } from "vitest";
import { certificate } from "./certificate.ts";

/** Sets HTTPS_PROXY to a proxy that leads every tunnel to one loopback server, adding TLS if that has none. Returns what it is asked for. */
export async function useProxy(origin: string) {
  const { port, protocol } = new URL(origin);
  const tunnels: string[] = [];
  const server = createServer().on("connect", (request, socket) => {
    tunnels.push(String(request.url));
    socket.write("HTTP/1.1 200 OK\r\n\r\n");
    const near = protocol === "https:" ? socket : new TLSSocket(socket, { isServer: true, ...certificate() });
    const far = connect(Number(port), "127.0.0.1").on("error", () => near.destroy());
    near
      .on("error", () => far.destroy())
      .pipe(far)
      .pipe(near);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  for (const name of ["https_proxy", "no_proxy", "NO_PROXY", "npm_config_https_proxy", "npm_config_no_proxy"])
    vi.stubEnv(name, "");
  vi.stubEnv("HTTPS_PROXY", `http://127.0.0.1:${(server.address() as AddressInfo).port}`);
  return tunnels;
}
