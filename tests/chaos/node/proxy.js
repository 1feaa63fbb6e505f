// Stands between viewers and web processes, and between each process and PostgreSQL.
// Each order answers with the number of frames or connections that it harmed.
import { takeOrders } from "./common.js";
import { cutCommits, partition } from "./database-proxy.js";
import { harm } from "./web-proxy.js";

takeOrders({ cutCommits, partition, harm });
