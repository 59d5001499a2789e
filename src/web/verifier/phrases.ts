import type { Holding, Phrases } from "../../audit/phrases.js";
import { counted } from "../language.js";
import { ROLES } from "../words.js";

function holds(holding: Holding | undefined): string {
  if (!holding) return "";
  if ("index" in holding) return ` que a contém na posição ${holding.index}`;
  return ` que ${holding.entries === 1 ? "a" : "as"} contém`;
}

const uses = (total: number) => counted(total, "uso foi aprovado", "usos foram aprovados");

export const PORTUGUESE: Phrases = {
  signedTree: (origin, size, time, holding) =>
    `o log ${origin} assinou uma árvore de ${counted(size, "entrada", "entradas")}${holds(holding)}${time ? `, em ${time} pelo seu próprio relógio` : ""}`,
  cosigned: (name, time) => `a testemunha ${name} também assinou essa árvore${time ? ` em ${time}` : ""}`,
  quorumMet: "o quórum do arquivo de confiança foi atingido",
  entrySigned: (index, signer) =>
    `a entrada ${index} não mudou desde que a chave ${signer.publicKey} a assinou, e a entrada ${signer.index} havia cadastrado essa chave como o ${ROLES[signer.role]} ${signer.name}`,
  companionSigned: (index, key) =>
    `a chave companheira cadastrada, ${key}, também assinou a entrada ${index}`,
  entriesSigned: (total) =>
    `nenhuma das ${total} entradas mudou desde que foi assinada, cada uma por uma chave que o administrador do log havia cadastrado para isso`,
  leafHas: (bytes, hash) => `a entrada tem ${counted(bytes, "byte", "bytes")}, com o hash ${hash}`,
  receiptSigned: (key) => `o recibo não mudou desde que a chave ${key} o assinou`,
  receiptsSigned: (total, keys) =>
    `${total === 1 ? "o recibo não mudou" : `nenhum dos ${total} recibos mudou`} desde a assinatura por ${keys.join(" ou ")}`,
  chained: (total) =>
    `${counted(total, "recibo segue", "recibos seguem")} um anterior na sua cadeia, sem lacuna nem bifurcação`,
  disclosed: (total) =>
    `${total === 1 ? "o campo revelado" : `cada um dos ${total} campos revelados`} consta do compromisso que o seu recibo fez ao ser assinado`,

  undisclosed: "o que contêm os campos não revelados, ou que eles não importam",
  never: [
    "que a ação foi correta, ou que ocorreu como descrita",
    "que a política citada foi aplicada",
    "quem detém a chave",
  ],
  noWitness: "que outros viram o mesmo log: nenhuma testemunha do arquivo de confiança o assinou",
  predecessorsOutside: (total) =>
    `o que veio antes de ${counted(total, "recibo", "recibos")} cujo antecessor está fora deste pacote`,
  approvalsOutside: (total) => `que ${uses(total)}: a aprovação está fora deste pacote`,
  takesAudit:
    "que a chave não havia sido revogada, que uma aprovação foi usada só uma vez, ou que nenhum outro recibo falta ou está fora de ordem: isso exige uma auditoria do log inteiro",
  signatureUnchecked: "que a assinatura é válida: informe a chave do gateway",
  notReceipt: "o que a entrada é: ela não é um recibo",
  unregistered: (isPinned) =>
    `que a chave ${isPinned ? "" : "é da sua confiança, ou "}estava cadastrada para isso: um pacote mostra o cadastro`,
  startsMidway: "o que veio antes: o primeiro recibo aponta para um que não o precede",
  approvalsAbsent: (total) => `que ${uses(total)}: a aprovação não foi apresentada até aqui`,
  approverUnknown:
    "que a chave de uma aprovação pertence ao aprovador citado, ou a algum aprovador: um pacote mostra isso",
  notInLedger:
    'que algo disto está em um log, que nenhum recibo mais novo foi cortado, ou que a chave não foi revogada; "counterfoil prove" mostra o primeiro ponto',
};
