// @ts-check
// What every page provides.

/**
 * @import { Address } from "../address.js"
 * @import { Status } from "../api.js"
 * @import { Spec } from "../dom.js"
 */

/**
 * @template Answer
 * @typedef {object} Page
 * @property {string} title
 * @property {Breadcrumb[]} parents The pages above it, from the overview down.
 * @property {() => string | null} url What it asks the host besides the status, if anything.
 * @property {(data: PageData<Answer>) => Spec} render
 */

/**
 * @template Answer
 * @typedef {object} PageData
 * @property {Status} status
 * @property {Answer | undefined} answer
 * @property {boolean} isPending Whether the answer is missing, or belongs to an earlier search.
 */

/** @typedef {{label: string, address: Partial<Address>}} Breadcrumb */

/** @type {Breadcrumb} */
export const OVERVIEW = { label: "Overview", address: {} };
