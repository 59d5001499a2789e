import type { ErrorCode } from "../errors.js";
import { either } from "./language.js";

// What more than one page says.

export const common = {
  skip: either("Skip to the content", "Pular para o conteúdo"),
  loading: either("Loading and checking…", "Carregando e verificando…"),
  retry: either("Try again", "Tentar de novo"),
  copy: either("Copy", "Copiar"),
  copied: either("Copied", "Copiado"),
  cancel: either("Cancel", "Cancelar"),
  drop: either("or drop it here", "ou arraste o arquivo para cá"),
  hidden: either(
    "An invisible or direction-changing character, shown as its code",
    "Um caractere invisível ou que muda a direção do texto, mostrado pelo seu código",
  ),
  entry: either("Entry", "Entrada"),
  time: either("Time", "Horário"),
  what: either("What happened", "O que aconteceu"),
  signer: either("Signed by", "Assinado por"),
  disclosed: either("Disclosed fields", "Campos revelados"),
  chooseDisclosures: either("Choose a file of disclosures", "Escolha um arquivo de campos revelados"),
  line: either("Line", "Linha"),
  blocked: either(
    "This page must be able to keep data in the browser. Allow site data for this address, and reload.",
    "Esta página precisa guardar dados no navegador. Permita os dados do site para este endereço e recarregue.",
  ),
  failed: either("Something went wrong", "Algo deu errado"),
  isFalse: either("This failed its check", "Isto não passou na verificação"),
  unchecked: either("This could not be checked", "Não foi possível verificar isto"),
};

export const ROLES = {
  gateway: either("gateway", "gateway"),
  approver: either("approver", "aprovador"),
  admin: either("admin", "administrador"),
};

/** What a code means, in a line. The message that comes with it is in English, and has the particulars. */
export const CODES: Partial<Record<ErrorCode, string>> = {
  invalid_utf8: either("The text is not UTF-8", "O texto não está em UTF-8"),
  invalid_json: either("The text is not JSON", "O texto não é JSON"),
  unsupported_format: either("The format is unknown", "O formato é desconhecido"),
  unsupported_version: either("The format is newer than this page", "O formato é mais novo que esta página"),
  malformed: either("It is not well formed", "O conteúdo está malformado"),
  bad_signature: either("A signature is false", "Assinatura inválida"),
  unknown_key: either("The key is not a known one", "A chave não é conhecida"),
  revoked_key: either("The key was revoked", "A chave foi revogada"),
  missing_companion: either("The post-quantum signature is missing", "Falta a assinatura pós-quântica"),
  bad_disclosure: either("A disclosed field is false", "Um campo revelado é falso"),
  wrong_role: either("The key has another role", "A chave tem outra função"),
  wrong_agent: either("The key may not sign for this agent", "A chave não pode assinar por este agente"),
  wrong_approver: either("This is for another approver", "Isto cabe a outro aprovador"),
  outside_window: either("The key was not valid at that time", "A chave não era válida naquele momento"),
  bad_proof: either("This is not what the log signed", "Isto não é o que o log assinou"),
  bad_checkpoint: either("The tree head's signature is false", "A assinatura do checkpoint é inválida"),
  inconsistent_log: either(
    "The log was rolled back, rewritten or replaced",
    "O log foi revertido, reescrito ou substituído",
  ),
  chain_gap: either("An earlier receipt is missing", "Falta um recibo anterior"),
  chain_fork: either("The chain forks", "A cadeia se bifurca"),
  chain_sequence: either("The chain's numbering is wrong", "A numeração da cadeia está errada"),
  chain_foreign: either("It links to another signer's chain", "Aponta para a cadeia de outro signatário"),
  approval_missing: either("Its approval is missing", "A aprovação citada não foi encontrada"),
  approval_mismatch: either("The approval is for another action", "A aprovação é de outra ação"),
  approval_expired: either("The time for approval had run out", "O prazo da aprovação havia acabado"),
  approval_revoked: either("The approver's key had been revoked", "A chave do aprovador havia sido revogada"),
  approval_replayed: either("The approval was used twice", "A aprovação foi usada duas vezes"),
  stale_policy: either("The policy has changed", "A política mudou"),
  usage: either("This cannot be used as it is", "Dados inválidos"),
  no_trusted_key: either(
    "No key that you trust covers this",
    "Nenhuma chave confiável corresponde a este conteúdo",
  ),
  quorum_not_met: either("Too few witnesses have cosigned", "Faltam assinaturas de testemunhas"),
  conflict_unproved: either("This proves no misbehaviour", "Isto não comprova irregularidade"),
  unauthorized: either("Access was refused", "O acesso foi recusado"),
  already_answered: either("It has been answered already", "O pedido já foi respondido"),
  not_found: either("Nothing was found", "Nada foi encontrado"),
  unreachable: either("A server cannot be reached", "Não foi possível conectar a um servidor"),
  bad_reply: either("The server's answer makes no sense", "A resposta do servidor não faz sentido"),
  overloaded: either("The server is busy", "O servidor está ocupado"),
  halted: either("The server has halted", "O servidor está parado"),
  damaged: either(
    "The server says that its data is damaged",
    "O servidor diz que seus dados estão danificados",
  ),
};
