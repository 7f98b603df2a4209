import { once } from "node:events";
import { type AddressInfo, connect, createServer } from "node:net";
import { join } from "node:path";
import { TLSSocket } from "node:tls";
import { onTestFinished } from "vitest";
import { selfSigned } from "./certificate.ts";
import { folderWith } from "./folder.ts";

/** Puts TLS in front of a Postgres server until the test ends. A connection is cut at once unless `accepts` agrees. */
export async function startTlsFront(postgres: URL, { certifiedFor = "127.0.0.1", accepts = () => true } = {}) {
  const { key, cert } = selfSigned([certifiedFor]);

  const front = createServer({ noDelay: true }, (socket) =>
    socket.once("data", () => {
      if (!accepts()) return socket.destroy();
      socket.write("S");
      const secure = new TLSSocket(socket, { isServer: true, key, cert });
      const upstream = connect({ port: Number(postgres.port), host: postgres.hostname, noDelay: true });
      secure.on("error", () => {}).on("close", () => upstream.destroy());
      secure.pipe(upstream.on("error", () => {})).pipe(secure);
    }),
  );
  await once(front.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void front.close());
  return { port: (front.address() as AddressInfo).port, cert, certFile: join(folderWith({ cert }), "cert") };
}
