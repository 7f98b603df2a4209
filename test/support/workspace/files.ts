import { dirname } from "node:path/posix";
import { http } from "msw";
import { z } from "zod";
import { apiError, bodyOf, json, queryOf } from "./http.ts";
import { accessControl } from "./job-schema.ts";

const API = "*/api/2.0/workspace";
const path = z.string().startsWith("/");

export function mockFiles() {
  const state = { files: new Map<string, string>(), folders: ["/"], folderAccess: new Map<string, unknown[]>() };
  const missing = (name: string) => apiError(404, "RESOURCE_DOES_NOT_EXIST", `Path (${name}) doesn't exist.`);

  const handlers = [
    http.post(`${API}/mkdirs`, async ({ request }) => {
      let folder = (await bodyOf(request, z.strictObject({ path }))).path;
      for (; !state.folders.includes(folder); folder = dirname(folder)) state.folders.push(folder);
      return json({});
    }),
    http.post(`${API}/import`, async ({ request }) => {
      // Any format but AUTO would make a notebook, which a file task cannot run.
      const fields = { path, content: z.base64(), format: z.literal("AUTO"), overwrite: z.boolean().optional() };
      const body = await bodyOf(request, z.strictObject(fields));
      const text = Buffer.from(body.content, "base64").toString();
      if (/^.*Databricks notebook source/.test(text)) throw apiError(400, "INVALID_PARAMETER_VALUE", "A notebook");
      if (!state.folders.includes(dirname(body.path))) throw missing(dirname(body.path));
      if (state.files.has(body.path) && !body.overwrite) throw apiError(400, "RESOURCE_ALREADY_EXISTS", body.path);
      state.files.set(body.path, text);
      return json({});
    }),
    http.get(`${API}/export`, ({ request }) => {
      const { path, format } = queryOf(request);
      if (!state.files.has(path)) throw missing(path);
      if (format !== "AUTO") throw apiError(400, "INVALID_PARAMETER_VALUE", "A file is exported as AUTO");
      return json({ content: Buffer.from(state.files.get(path)).toString("base64") });
    }),
    http.post(`${API}/delete`, async ({ request }) => {
      const body = await bodyOf(request, z.strictObject({ path }));
      if (!state.files.delete(body.path)) throw missing(body.path);
      return json({});
    }),
    http.get(`${API}/get-status`, ({ request }) => {
      const { path } = queryOf(request);
      if (!state.folders.includes(path)) throw missing(path);
      return json({ path, object_type: "DIRECTORY", object_id: state.folders.indexOf(path) });
    }),
    http.patch("*/api/2.0/permissions/directories/:id", async ({ request, params }) => {
      const body = await bodyOf(
        request,
        z.strictObject({ access_control_list: accessControl("CAN_READ", "CAN_RUN", "CAN_MANAGE") }),
      );
      state.folderAccess.set(state.folders[Number(params.id)], body.access_control_list);
      return json({});
    }),
  ];
  return { state, handlers };
}
